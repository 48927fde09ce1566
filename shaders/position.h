// Where a thread is. Each platform's access.h includes this.
#pragma once

struct Position {
  uint group;    // The threadgroup, counted over all the launches that one step is split into.
  uint tid;      // The thread's index in it.
  uint threads;  // In it.
};
