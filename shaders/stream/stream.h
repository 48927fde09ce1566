// The buffers and parameters of stream.metal. Metal lets no two buffers alias, so the history is
// read through the one that it is written through.
#pragma once

#include "convolution/params.h"

#define STREAM_FRAMES_BUFFERS(READ, WRITE, In, Out) \
  WRITE(0, Out, history) READ(1, In, chunk) WRITE(2, Out, y)
#define STREAM_OUTPUTS_BUFFERS(READ, WRITE, In, Out) \
  STREAM_FRAMES_BUFFERS(READ, WRITE, In, Out) READ(3, In, weights) READ(4, float, bias)

#define STREAM_LOADS 8  // That a thread has under way together.

// How the elements of a chunk or a result are numbered: by item, `outer` and `inner`, of which one
// is the frame and the other the channel.
struct StreamLayout {
  Divisor inner;
  Divisor outer;
  uint elements;
};

// The fields are StreamStep's.
struct StreamParams {
  uint first_group;
  uint channels_first;
  uint channels;  // Of the inputs.
  Divisor capacity;
  uint head;
  int kept;
  int frames;
  int first;
  int spacing;
  int first_stored;
  StreamLayout stored;
  StreamLayout result;

  EpilogueParams epilogue;
  uint transposed;
  uint taps;
  Divisor stride;
  Divisor dilation;
  uint group_inputs;
  Divisor group_outputs;
  uint by_frames;  // Whether a transposed output tries each frame in reach, and not each tap.
  uint tries;
  Divisor team;         // The threads that share an output,
  Divisor input_lanes;  // and those of them that share a tap.
};
