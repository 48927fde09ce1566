// A pointwise layer with too few outputs to fill a GPU, and many inputs. The teams of a threadgroup
// share its reduction out and add their sums up in threadgroup memory, which saves the second
// launch that a split among threadgroups needs. A team has a thread for each slice of 4 outputs.
#include "convolution/epilogue.h"
#include "dense/dense_deep.h"
#include "elementwise/functions.h"
#include "vectors.h"

// The weights of FOURS fours of channels, which start STEP apart.
template <uint STEP, typename Held, int COUNT, typename T>
METAL_FUNC void read_weights(thread Held (&values)[COUNT], Source<T> weights, uint first,
                             CONSTANT(DeepParams) p) {
  uint offsets[COUNT];
  bool wanted[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    offsets[i] = (first + i / 4 * STEP + i % 4) * p.weights_pitch;
    wanted[i] = first + i / 4 * STEP < p.inputs;
  }
  read_together(values, weights, offsets, wanted);
}

// The same channels of each of the rows.
template <uint STEP, typename Held, int COUNT, int ROWS, typename T>
METAL_FUNC void read_inputs(thread Held (&values)[COUNT], Source<T> x,
                            thread const uint (&rows)[ROWS], uint first, CONSTANT(DeepParams) p) {
  uint offsets[COUNT];
  bool wanted[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    offsets[i] = rows[i % ROWS] + first + i / ROWS * STEP;
    wanted[i] = first + i / ROWS * STEP < p.inputs;
  }
  read_together(values, x, offsets, wanted);
}

// The sum of an element over the teams, in four chains that do not wait for one another.
template <uint TEAMS, uint APART>
METAL_FUNC float pooled(Shared shared, uint element) {
  float4 parts = float4(0.0f);
  for (uint team = 0; team < TEAMS; team += 4, element += 4 * APART) {
    parts +=
        float4(read_float(shared, element), read_float(shared, element + APART),
               read_float(shared, element + 2 * APART), read_float(shared, element + 3 * APART));
  }
  return (parts.x + parts.y) + (parts.z + parts.w);
}

template <int PIXELS, int SLICES, int TEAMS, int FOURS, bool GATED, typename T>
METAL_FUNC void convolve(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                         Sink<T> y, Source<T> gates, CONSTANT(DeepParams) p, Position at,
                         Shared shared) {
  typedef typename Forms<float4, T>::Held Held;
  constexpr uint STEP = 4 * TEAMS, COLUMNS = 4 * SLICES, PITCH = DEEP_PITCH(PIXELS, SLICES);
  const Division block = divide(at.group, p.blocks);
  const Division tile = divide(block.quotient, p.tiles);
  const uint first_pixel = tile.quotient * p.pixels + tile.remainder * PIXELS;
  const uint pixels = min(p.pixels - tile.remainder * PIXELS, uint(PIXELS));
  const uint team = at.tid / SLICES, slice = at.tid % SLICES;
  uint rows[PIXELS];
  UNROLL for (uint i = 0; i < PIXELS; ++i) rows[i] = (first_pixel + min(i, pixels - 1)) * p.x_pitch;
  const uint gate_rows[1] = {tile.quotient * p.inputs};
  const Source<T> columns =
      advance(weights, min(block.remainder * COLUMNS + slice * 4, p.weights_pitch - 4));
  Held taps[4 * FOURS];
  if (LOADS_AHEAD) read_weights<STEP>(taps, columns, team * 4, p);

  // In the end a thread has one channel of every APARTth pixel. What that needs arrives meanwhile.
  constexpr uint APART = TEAMS / 4, COUNT = (PIXELS + APART - 1) / APART;
  const uint channel = block.remainder * COLUMNS + at.tid % COLUMNS, own = at.tid / COLUMNS;
  const uint end = channel < p.outputs ? pixels : 0;
  const float shift = read_if(own < end, bias, channel);
  const bool is_placed = p.epilogue.first_place != 0;
  const float place = read_if(own < end && is_placed, bias, p.epilogue.first_place + channel);
  await_inputs();
  float added[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    added[i] = read_if(own + i * APART < end && p.epilogue.has_residual != 0, residual,
                       (first_pixel + own + i * APART) * p.y_pitch + channel);
  }

  float4 sums[PIXELS];
  UNROLL for (int i = 0; i < PIXELS; ++i) sums[i] = float4(0.0f);
  ROLLED for (uint start = 0; start < p.inputs; start += FOURS * STEP) {
    const uint first = start + team * 4;
    Held inputs[FOURS * PIXELS], factors[FOURS];
    if (!LOADS_AHEAD || start > 0) read_weights<STEP>(taps, columns, first, p);
    read_inputs<STEP>(inputs, x, rows, first, p);
    if (GATED) read_inputs<STEP>(factors, gates, gate_rows, first, p);
    UNROLL for (uint four = 0; four < FOURS; ++four) {
      if (four > 0 && start + four * STEP >= p.inputs) continue;
      UNROLL for (uint i = 0; i < PIXELS; ++i) {
        const float4 input = converted<float4>(inputs[four * PIXELS + i]);
        UNROLL for (int c = 0; c < 4; ++c) {
          const float value = GATED ? input[c] * converted<float4>(factors[four])[c] : input[c];
          sums[i] = fma(float4(value), converted<float4>(taps[four * 4 + uint(c)]), sums[i]);
        }
      }
    }
  }
  UNROLL for (uint i = 0; i < PIXELS; ++i) {
    write_slot(shared, team * PITCH + i * SLICES + slice, sums[i]);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  Epilogue<T> epilogue = epilogue_of(bias, residual, y, p.epilogue);
  epilogue.p.has_residual = 0;
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    if (own + i * APART >= end) return;
    float value = pooled<TEAMS, 4 * PITCH>(shared, i * APART * COLUMNS + at.tid) + shift + added[i];
    if (p.epilogue.smooth != 0) value = smoothed(value, Smooth(p.epilogue.smooth));
    const uint pixel = (first_pixel + own + i * APART) * p.y_pitch;
    store(epilogue, pixel + (is_placed ? uint(place) : channel), channel, value);
  }
}

template <int PIXELS, int SLICES, int TEAMS, int FOURS, bool GATED, typename T>
METAL_FUNC void convolve(Source<T> x, Source<T> weights, Source<float> bias, Source<T> residual,
                         Sink<T> y, CONSTANT(DeepParams) p, Position at, Shared shared) {
  convolve<PIXELS, SLICES, TEAMS, FOURS, GATED>(x, weights, bias, residual, y, x, p, at, shared);
}

#define BUFFERS_false CONV_BUFFERS
#define BUFFERS_true GATED_BUFFERS
#define ENTRY(name, T, PIXELS, SLICES, TEAMS, FOURS, GATED) \
  SHARED_KERNEL(name, BUFFERS_##GATED, T, T, DeepParams, TEAMS * SLICES, \
                TEAMS * DEEP_PITCH(PIXELS, SLICES), convolve<PIXELS, SLICES, TEAMS, FOURS, GATED>)
#define INSTANTIATE(name, platforms, ...) \
  ON_##platforms(ENTRY(name##_f32, float, __VA_ARGS__) ENTRY(name##_f16, half, __VA_ARGS__))
DENSE_DEEP_VARIANTS(INSTANTIATE)
DENSE_DEEP_GATED_VARIANTS(INSTANTIATE)
