// What may follow a layer inside a block, for the host and the shaders alike.
#pragma once

struct InnerActivation {
  float low;
  float high;
  uint smooth;  // A Smooth. There are then no bounds.
};
