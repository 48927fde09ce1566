// Transposed convolution from the output's side: which taps and inputs reach a given output.
#pragma once

#include "convolution/epilogue.h"

// The first tap that reaches an output, and its input. The rest of its phase follow at
// Axis::tap_step, with their inputs Axis::input_step earlier each.
struct Contribution {
  int tap;
  int input;
};

// STRIDE is 0 for any stride and dilation, else a stride with no dilation.
template <int STRIDE>
METAL_FUNC Contribution first_contribution(int output, CONSTANT(Axis) axis) {
  const uint uncropped = uint(output + axis.pad);
  if (STRIDE > 0) {
    constexpr uint DIVISOR = STRIDE > 0 ? STRIDE : 1;
    const Contribution first = {int(uncropped % DIVISOR), int(uncropped / DIVISOR)};
    return first;
  }
  if (axis.dilation == 1) {
    const Division phase = divide(uncropped, axis.step);
    const Contribution first = {int(phase.remainder), int(phase.quotient)};
    return first;
  }
  for (int tap = 0; tap < min(axis.taps, axis.tap_step); ++tap) {
    if (uint(tap * axis.dilation) > uncropped) break;
    const Division phase = divide(uncropped - uint(tap * axis.dilation), axis.step);
    const Contribution first = {tap, int(phase.quotient)};
    if (phase.remainder == 0) return first;
  }
  const Contribution none = {0, -1};
  return none;
}

METAL_FUNC bool remains(Contribution contribution, CONSTANT(Axis) axis) {
  return inside(contribution.tap, axis.taps) && contribution.input >= 0;
}

METAL_FUNC Contribution after(Contribution contribution, CONSTANT(Axis) axis) {
  const Contribution following = {int(uint(contribution.tap) + uint(axis.tap_step)),
                                  contribution.input - axis.input_step};
  return following;
}

// Adds 4 input channels times their 4 rows of weights, `pitch` apart, to 4 outputs.
template <typename T>
METAL_FUNC float4 add_channels(float4 sums, float4 inputs, Source<T> weights, uint pitch) {
  sums = fma(float4(inputs.x), read4(weights, 0), sums);
  sums = fma(float4(inputs.y), read4(weights, pitch), sums);
  sums = fma(float4(inputs.z), read4(weights, 2 * pitch), sums);
  return fma(float4(inputs.w), read4(weights, 3 * pitch), sums);
}

// A thread's 4 output channels, and what they read. Weights lie as [group][tap][input][output].
template <typename T>
struct Slice {
  Source<T> x;  // At the group's first channel.
  Source<T> weights;
  uint channel;
  uint count;  // Channels from there to the end of the group.
};

template <typename T>
METAL_FUNC Slice<T> slice_at(uint block, Buffers<T, T> b, CONSTANT(ConvParams) p) {
  const Division group = divide(block, p.group_blocks);
  const uint first = group.remainder * 4;
  const Slice<T> slice = {advance(b.x, group.quotient * p.group_inputs),
                          advance(b.weights, group.quotient * p.matrix_size + first),
                          group.quotient * p.group_outputs.value + first,
                          p.group_outputs.value - first};
  return slice;
}

template <typename T>
METAL_FUNC Source<T> weights_at(Slice<T> slice, int ky, int kx, uint channel,
                                CONSTANT(ConvParams) p) {
  const uint row = uint(ky * p.columns.taps + kx) * p.group_inputs + channel;
  return advance(slice.weights, row * p.matrix_pitch);
}
