// The parameters and variants of depthwise_signal.metal.
#pragma once

#include "convolution/params.h"

struct DepthwiseSignalParams {
  uint first_group;
  Conv conv;
  EpilogueParams epilogue;
  Divisor channels;  // Of the outputs.
  uint signals;      // Those of the whole batch.
  uint is_ragged;    // 1 if a signal may start or end within a four, else 0.
};

// A thread's outputs, and whether they are a run of aligned fours.
#define DEPTHWISE_SIGNAL_VARIANTS(X) \
  X(depthwise_signal_4, all, 4, false) \
  X(depthwise_signal_run4, all, 4, true) \
  X(depthwise_signal_run8, all, 8, true) \
  X(depthwise_signal_run16, nvidia, 16, true)
