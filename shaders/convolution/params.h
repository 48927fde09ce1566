// The parts from which the convolution families make their parameters.
#pragma once

#include "divisor.h"

// Slopes follow the bias in its buffer, which leaves an index for a kernel's partial sums.
#define CONV_BUFFERS(READ, WRITE, In, Out) \
  READ(0, In, x) READ(1, In, weights) READ(2, float, bias) READ(3, Out, residual) WRITE(4, Out, y)
#define GATED_BUFFERS(READ, WRITE, In, Out) CONV_BUFFERS(READ, WRITE, In, Out) READ(5, In, gates)

#define TAP_PITCH 32u  // Channels in a block of depthwise weights.

// The most products that a sum may gather in float16. The documented bound on its error rests on
// it.
#define LONGEST_HALF_RUN 49

struct Axis {
  int inputs;
  int outputs;
  int taps;
  int stride;
  int dilation;
  int pad;
  Divisor tiles;  // Threads' tiles, or positions, along this axis.
  // For padding other than zeros.
  int lowest;  // Bounds on an index, before it is folded: the image's own for edge padding.
  int highest;
  Divisor period;  // After which reflected or wrapped padding turns or repeats.
  uint wraps;
  int gap;  // 1 if the edge pixel is repeated, else 0.
};

// Each plane of a volume's tiles counts as an image of the batch.
struct Conv {
  uint batch;
  uint x_pitch;  // From one pixel to the next.
  uint y_pitch;
  uint group_inputs;
  Divisor group_outputs;
  uint weights_pitch;  // From one row of packed weights to the next, and one matrix to the next.
  uint weights_size;
  uint folds;           // 1 if the padding is other than zeros, else 0.
  uint aligned_inputs;  // Whether a group's channels can be read in fours.
  Axis rows;
  Axis columns;
  Axis planes;           // Only the kernels for volumes read these two.
  Divisor plane_inputs;  // For one that counts a group's inputs again for each plane of taps.
};

// The blocks of output channels that a pixel is shared out in.
struct Blocks {
  Divisor all;
  Divisor in_group;
};

struct EpilogueParams {
  uint has_extras;  // A residual, slopes, an upper bound or a smooth activation.
  uint has_residual;
  uint first_slope;  // In the bias's buffer, or 0 for none.
  uint aligned;      // Whether a group's outputs can be written in fours.
  float low;
  float high;
  uint smooth;       // A Smooth that the kernel itself applies. There are then no slopes or bounds.
  uint first_place;  // Of Convolution::places, as floats in the bias's buffer, or 0 for none.
};
