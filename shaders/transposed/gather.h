// Transposed convolution from the output's side: which taps and inputs reach a given output.
#pragma once

#include "convolution/epilogue.h"
#include "transposed/params.h"

// The first tap that reaches an output, and its input. The rest of its phase follow at
// PhaseAxis::tap_step, with their inputs PhaseAxis::input_step earlier each.
struct Contribution {
  int tap;
  int input;
};

// STRIDE is 0 for any stride and dilation, else a stride with no dilation.
template <int STRIDE>
METAL_FUNC Contribution first_contribution(int output, CONSTANT(Axis) axis,
                                           CONSTANT(PhaseAxis) phases) {
  const uint uncropped = uint(output + axis.pad);
  if (STRIDE > 0) {
    constexpr uint DIVISOR = STRIDE > 0 ? STRIDE : 1;
    const Contribution first = {int(uncropped % DIVISOR), int(uncropped / DIVISOR)};
    return first;
  }
  if (axis.dilation == 1) {
    const Division phase = divide(uncropped, phases.stride);
    const Contribution first = {int(phase.remainder), int(phase.quotient)};
    return first;
  }
  for (int tap = 0; tap < min(axis.taps, phases.tap_step); ++tap) {
    if (uint(tap * axis.dilation) > uncropped) break;
    const Division phase = divide(uncropped - uint(tap * axis.dilation), phases.stride);
    const Contribution first = {tap, int(phase.quotient)};
    if (phase.remainder == 0) return first;
  }
  const Contribution none = {0, -1};
  return none;
}

METAL_FUNC bool remains(Contribution contribution, CONSTANT(Axis) axis) {
  return inside(contribution.tap, axis.taps) && contribution.input >= 0;
}

METAL_FUNC Contribution after(Contribution contribution, CONSTANT(PhaseAxis) phases) {
  const Contribution following = {int(uint(contribution.tap) + uint(phases.tap_step)),
                                  contribution.input - phases.input_step};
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
METAL_FUNC Slice<T> slice_at(uint block, Source<T> x, Source<T> weights, CONSTANT(Blocks) blocks,
                             CONSTANT(Conv) conv) {
  const Division group = divide(block, blocks.in_group);
  const uint first = group.remainder * 4;
  const Slice<T> slice = {advance(x, group.quotient * conv.group_inputs),
                          advance(weights, group.quotient * conv.weights_size + first),
                          group.quotient * conv.group_outputs.value + first,
                          conv.group_outputs.value - first};
  return slice;
}

template <typename T>
METAL_FUNC Source<T> weights_at(Slice<T> slice, int ky, int kx, uint channel, CONSTANT(Conv) conv) {
  const uint row = uint(ky * conv.columns.taps + kx) * conv.group_inputs + channel;
  return advance(slice.weights, row * conv.weights_pitch);
}
