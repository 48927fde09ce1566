// Depthwise convolution of signals that each lie in one piece, as (N, C, L) has them. Weights lie
// as [channel][tap].
#include "depthwise/channels.h"
#include "depthwise/depthwise_signal.h"

// What a thread's signal has of each buffer.
template <typename T>
struct Signal {
  Source<T> x;
  Source<T> taps;
  uint x_start;  // In the whole batch.
  uint y_start;
  int tile;
};

// Any window and padding. A thread's outputs are as far apart as a signal has threads, so that
// neighbouring threads read and write neighbours.
template <typename T, int COUNT>
METAL_FUNC void add_spread(thread float (&sums)[COUNT], Signal<T> own, CONSTANT(Conv) conv) {
  CONSTANT(Axis) axis = conv.columns;
  constexpr int TAPS = SAVES_CODE ? 2 : 4;  // Whose loads go together.
  int starts[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) {
    starts[i] =
        min(own.tile + i * int(axis.tiles.value), axis.outputs - 1) * axis.stride - axis.pad;
  }
  ROLLED for (int first = 0; first < axis.taps; first += TAPS) {
    uint offsets[TAPS * COUNT];
    bool wanted[TAPS * COUNT];
    float weights[TAPS], inputs[TAPS * COUNT];
    UNROLL for (int t = 0; t < TAPS; ++t) {
      weights[t] = read_if(first + t < axis.taps, own.taps, uint(first + t));
      UNROLL for (int i = 0; i < COUNT; ++i) {
        offsets[t * COUNT + i] = uint(starts[i]) + uint(first + t) * uint(axis.dilation);
      }
    }
    IF_RARE (conv.folds) {
      UNROLL for (int i = 0; i < TAPS * COUNT; ++i) offsets[i] = uint(fold(int(offsets[i]), axis));
    }
    UNROLL for (int i = 0; i < TAPS * COUNT; ++i) {
      wanted[i] = offsets[i] < (first + i / COUNT < axis.taps ? uint(axis.inputs) : 0u);
    }
    read_together(inputs, own.x, offsets, wanted);
    UNROLL for (int i = 0; i < TAPS * COUNT; ++i) {
      sums[uint(i) % COUNT] = fma(inputs[i], weights[i / COUNT], sums[uint(i) % COUNT]);
    }
  }
}

// Completes a four that only partly lies in its signal.
template <typename T>
METAL_FUNC void mend(thread float4& four, Source<T> x, int start, CONSTANT(Axis) axis) {
  if (inside(start, max(axis.inputs - 3, 0)) || !inside(start + 3, axis.inputs + 3)) return;
  ROLLED for (int at = start; at < start + 4; ++at) {
    four.x = read_if(inside(at, axis.inputs), x, uint(at));
    four = rotated(four);
  }
}

// Plain windows in zero padding. A thread has a run of outputs from `output` on, and the inputs
// under them slide through its registers, one four for each four taps. Fours are aligned in the
// batch, not in their signal.
template <typename T, int COUNT>
METAL_FUNC void add_run(thread float (&sums)[COUNT], Signal<T> own, int output,
                        CONSTANT(DepthwiseSignalParams) p) {
  CONSTANT(Axis) axis = p.conv.columns;
  constexpr int FOURS = COUNT / 4;
  const int lead = int((own.x_start + uint(output - axis.pad)) & 3u),
            whole = max(axis.inputs - 3, 0);
  int start = output - axis.pad - lead;
  float4 inputs[FOURS + 1];
  UNROLL for (int i = 0; i < FOURS; ++i) {
    inputs[i] = read4_if(inside(start + 4 * i, whole), own.x, uint(start + 4 * i));
  }
  IF_RARE (p.is_ragged) {
    UNROLL for (int i = 0; i < FOURS; ++i) mend(inputs[i], own.x, start + 4 * i, axis);
  }
  start += COUNT;
  ROLLED for (int first = -lead; first < axis.taps; first += 4, start += 4) {
    inputs[FOURS] = read4_if(inside(start, whole), own.x, uint(start));
    float weights[4];
    UNROLL for (int t = 0; t < 4; ++t) {
      weights[t] = read_if(inside(first + t, axis.taps), own.taps, uint(first + t));
    }
    IF_RARE (p.is_ragged) mend(inputs[FOURS], own.x, start, axis);
    UNROLL for (int t = 0; t < 4; ++t) {
      // A zero weight would let a NaN in from outside the window.
      if (!inside(first + t, axis.taps)) continue;
      UNROLL for (int i = 0; i < COUNT; ++i) {
        sums[i] = fma(inputs[(i + t) / 4][(i + t) & 3], weights[t], sums[i]);
      }
    }
    float4 next = inputs[FOURS];  // A plain shift would become a memmove, through the stack.
    UNROLL for (int i = FOURS - 1; i >= 0; --i) {
      const float4 moved = inputs[i];
      inputs[i] = next;
      next = moved;
    }
  }
}

// store_row(), for the outputs of a signal from `output` on. Only a ragged one's may not all exist.
template <typename T>
METAL_FUNC void store_four(Epilogue<T> e, uint offset, int output, uint channel, float4 sums,
                           CONSTANT(Axis) axis) {
  const bool is_whole = inside(output, max(axis.outputs - 3, 0));
  if (e.p.has_extras != 0) {
    if (e.p.has_residual != 0) {
      float4 residual = read4_if(is_whole, e.residual, offset);
      ROLLED for (int i = 0; i < (is_whole ? 0 : 4); ++i) {
        residual.x = read_if(inside(output + i, axis.outputs), e.residual, offset + uint(i));
        residual = rotated(residual);
      }
      sums += residual;
    }
    if (e.p.first_slope != 0) sums = sloped(sums, float4(read(e.bias, e.p.first_slope + channel)));
    float4 values[1] = {sums};
    apply_swish<T>(values, e.p.smooth);
    sums = capped(values[0], e.p.high);
  }
  sums = raised(sums, e.p.low);
  if (is_whole) return write4(e.y, offset, sums);
  ROLLED for (int i = 0; i < min(axis.outputs - output, 4); ++i) {
    if (output + i >= 0) write(e.y, offset + uint(i), sums.x);
    sums = rotated(sums);
  }
}

template <int COUNT, bool IN_RUNS, typename T>
METAL_FUNC void depthwise(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                          Sink<T> y, CONSTANT(DepthwiseSignalParams) p, Position at) {
  CONSTANT(Axis) axis = p.conv.columns;
  const Division signal = divide(thread_number(at), axis.tiles);
  if (signal.quotient >= p.signals) return;
  const uint channel = divide(signal.quotient, p.channels).remainder;
  const uint source = divide(signal.quotient, p.conv.group_outputs).quotient;
  const Signal<T> own = {advance(x, source * uint(axis.inputs)),
                         advance(weights, channel * uint(axis.taps)), source * uint(axis.inputs),
                         signal.quotient * uint(axis.outputs), int(signal.remainder)};
  const Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  const float shift = read(bias, channel);
  float sums[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) sums[i] = shift;
  await_inputs();

  if (!IN_RUNS) {
    add_spread(sums, own, p.conv);
    const uint count = divide(uint(axis.outputs - 1 - own.tile), axis.tiles).quotient + 1;
    store_row<true>(epilogue, own.y_start + uint(own.tile), axis.tiles.value, int(count), channel,
                    sums);
    return;
  }
  const int first = own.tile * COUNT - int(own.y_start & 3u);
  add_run(sums, own, first, p);
  UNROLL for (int i = 0; i < COUNT; i += 4) {
    if (first + i >= axis.outputs) continue;
    store_four(epilogue, own.y_start + uint(first + i), first + i, channel,
               float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]), axis);
  }
}

#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(BOTH_TYPES(name, CONV_BUFFERS, DepthwiseSignalParams, depthwise<__VA_ARGS__>))
DEPTHWISE_SIGNAL_VARIANTS(INSTANTIATE)
