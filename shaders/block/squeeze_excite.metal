// The mean of each image and two fully connected layers, in two launches. The first layer is
// linear, so each part of the mean passes through it where it is made, and the parts are added
// later.
#include "block/squeeze_excite.h"
#include "convolution/smoothing.h"
#include "vectors.h"

// Threadgroup memory has a slot for each thread, and then the vector between the two steps.
#define BETWEEN EXCITE_THREADS

// The sum of all teams' vectors, for the threads of the first.
METAL_FUNC float4 pooled(float4 own, Shared shared, uint tid, CONSTANT(RowSum) sum) {
  write_slot(shared, tid, own);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (tid >= sum.vectors.value) return own;
  for (uint team = 1; team < sum.teams; ++team)
    own += read_slot(shared, team * sum.vectors.value + tid);
  return own;
}

// Of a matrix's first `columns`. If it WEIGHS the rows, their factors are at BETWEEN.
template <bool WEIGHS, typename T>
METAL_FUNC float4 sum_rows(Source<T> matrix, uint rows, uint columns, Shared shared, uint tid,
                           CONSTANT(RowSum) sum) {
  constexpr uint AT_ONCE = 8;  // Loads that wait for memory together.
  const Division at = divide(tid, sum.vectors);
  const uint end = at.quotient < sum.teams && at.remainder * 4 < columns ? rows : 0;
  const Source<T> own = advance(matrix, at.remainder * 4);
  float4 total = float4(0.0f);
  ROLLED for (uint first = at.quotient * (WEIGHS ? 4 : 1); first < end;
              first += AT_ONCE * sum.teams) {
    uint offsets[AT_ONCE];
    bool wanted[AT_ONCE];
    UNROLL for (uint i = 0; i < AT_ONCE; ++i) {
      const uint row = first + (WEIGHS ? i / 4 * 4 * sum.teams + i % 4 : i * sum.teams);
      offsets[i] = row * sum.pitch;
      wanted[i] = row < end;
    }
    float4 values[AT_ONCE];
    read_together(values, own, offsets, wanted);
    UNROLL for (uint i = 0; i < AT_ONCE; i += 4) {
      float4 factors = float4(1.0f);
      if (WEIGHS && wanted[i]) factors = read_slot(shared, BETWEEN + first / 4 + i / 4 * sum.teams);
      UNROLL for (int j = 0; j < 4; ++j) total =
          fma(values[i + uint(j)], float4(factors[j]), total);
    }
  }
  return pooled(total, shared, tid, sum);
}

template <typename T>
METAL_FUNC void squeeze(Source<T> x, Source<T> weights, Sink<float> parts, CONSTANT(ExciteParams) p,
                        Position at, Shared shared) {
  const Division block = divide(at.group, p.blocks);
  const Division split = divide(block.quotient, p.splits);
  const uint channel = block.remainder * p.first.vectors.value * 4;
  const uint channels = min(p.first.vectors.value * 4, p.channels - channel);
  const uint pixel = split.remainder * p.split_pixels;
  await_inputs();
  const float4 sums =
      sum_rows<false>(advance(x, (split.quotient * p.pixels + pixel) * p.first.pitch + channel),
                      min(p.split_pixels, p.pixels - pixel), channels, shared, at.tid, p.first);
  const float4 mean = fma(sums, float4(1.0f / float(p.pixels)), float4(0.0f));
  if (at.tid * 4 < channels) write_slot(shared, BETWEEN + at.tid, mean);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const float4 part = sum_rows<true>(advance(weights, channel * p.second.pitch), channels, p.hidden,
                                     shared, at.tid, p.second);
  if (at.tid * 4 < p.hidden) write4(parts, (at.group * p.second.vectors.value + at.tid) * 4, part);
}

template <typename T>
METAL_FUNC void excite(Source<float> parts, Source<T> weights, Source<float> bias, Sink<T> y,
                       CONSTANT(ExciteParams) p, Position at, Shared shared) {
  const Division block = divide(at.group, p.blocks);
  const uint first = block.remainder * p.second.vectors.value * 4, channel = first + at.tid * 4;
  const int left = int(p.hidden) - int(at.tid * 4);
  const float4 shift = read4_if(left > 0, bias, p.first_hidden_bias + at.tid * 4);
  await_inputs();
  float4 hidden = shift + sum_rows<false>(advance(parts, block.quotient * p.parts * p.first.pitch),
                                          p.parts, p.hidden, shared, at.tid, p.first);
  if (left > 0) {
    hidden = p.inner.smooth != 0 ? smoothed_as<float>(hidden, p.inner.smooth)
                                 : capped(raised(hidden, p.inner.low), p.inner.high);
    // An infinite mean makes NaN of those that pad the last vector.
    write_slot(shared, BETWEEN + at.tid,
               float4(hidden.x, left > 1 ? hidden.y : 0.0f, left > 2 ? hidden.z : 0.0f,
                      left > 3 ? hidden.w : 0.0f));
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const float4 sums = sum_rows<true>(advance(weights, first), p.hidden, p.channels - first, shared,
                                     at.tid, p.second);
  if (at.tid >= p.second.vectors.value || channel >= p.channels) return;
  // There is no residual, so any source will do for it.
  const Epilogue<T> epilogue = epilogue_of(bias, weights, y, p.epilogue);
  const uint pixel = block.quotient * p.y_pitch;
  if (p.epilogue.smooth != 0)
    return store_smoothed(epilogue, pixel + channel, ABSENT, sums + read4(bias, channel));
  store_sums(epilogue, pixel, channel, p.channels - channel, sums);
}

BOTH_TYPES_SHARED(squeeze, SQUEEZE_BUFFERS, ExciteParams, EXCITE_SLOTS, squeeze)
BOTH_TYPES_SHARED(excite, EXCITE_BUFFERS, ExciteParams, EXCITE_SLOTS, excite)
