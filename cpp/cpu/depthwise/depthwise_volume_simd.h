// The register tile of a volume's depthwise convolution: one vector of channels in two rows of
// kPixels outputs, under any number of staged planes of 3x3 taps.
#pragma once

#include "cpu/convolution/epilogue_simd.h"

namespace mtlconv::cpu {
namespace {

template <typename T>
void stage_volume(const VolumeStageArguments& shared) {
  const VolumeStageArguments a = shared;  // A copy, which no store can change.
  for (Index pixel = 0; pixel < a.pixels; ++pixel) {
    float* to = a.to + pixel * kLanes;
    if (a.offsets[pixel] < 0) {
      for (Index v = 0; v < a.vectors; ++v, to = opaque(to + a.pitch)) store(to, Floats{});
      continue;
    }
    const T* const from = static_cast<const T*>(a.from) + a.offsets[pixel];
    for (Index v = 0; v < a.vectors - 1; ++v, to += a.pitch) store(to, load(from + v * kLanes));
    store(to, load(from + a.last));
  }
}

template <int kStride, int kPixels>
MTLCONV_INLINE void add_plane(Floats (&sums)[kVolumeRows * kPixels], const float* x, Index pitch,
                              const float* weights) {
  MTLCONV_UNROLL
  for (int line = 0; line < (kVolumeRows - 1) * kStride + 3; ++line, x = opaque(x + pitch)) {
    Floats w[kVolumeRows][3];
    MTLCONV_UNROLL
    for (int i = 0; i < kVolumeRows * 3; ++i) {
      const int ky = line - i / 3 * kStride;
      if (ky >= 0 && ky < 3) w[i / 3][i % 3] = load(weights + (ky * 3 + i % 3) * kLanes);
    }
    MTLCONV_UNROLL
    for (int column = 0; column < (kPixels - 1) * kStride + 3; ++column) {
      const Floats input = load(x + column * kLanes);
      MTLCONV_UNROLL
      for (int i = 0; i < kVolumeRows * 3; ++i) {
        const int row = i / 3, ky = line - row * kStride, start = column - i % 3;
        if (ky < 0 || ky >= 3 || start < 0 || start % kStride || start / kStride >= kPixels)
          continue;
        add_product(sums[row * kPixels + start / kStride], input, w[row][i % 3]);
      }
    }
  }
}

MTLCONV_INLINE void fetch_share(const Fetch& f, Index first, Index pixels) {
  for (Index row = 0; row < f.rows; ++row) {
    const std::uintptr_t start = f.at + row * f.pitch + first * f.step,
                         end = start + pixels * f.step;
    for (std::uintptr_t at = start; at < end; at += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
  }
}

template <int kStride, int kPixels>
MTLCONV_INLINE void volume_tile(const VolumeArguments& a, Index first) {
  fetch_share(a.next_x, first, kPixels), fetch_share(a.next_y, first, kPixels);
  Floats sums[kVolumeRows * kPixels];
  MTLCONV_UNROLL
  for (int i = 0; i < kVolumeRows * kPixels; ++i) sums[i] = load(a.weights + kPieceBias * kLanes);
  for (const VolumePlane* plane = a.planes; plane != a.end; ++plane) {
    add_plane<kStride, kPixels>(sums, a.x + (plane->x + first * kStride * kLanes), a.x_pitch,
                                a.weights + plane->weights);
  }

  const Epilogue& epilogue = *a.epilogue;
  const float* const slopes = a.weights + kPieceSlopes * kLanes;
  const Index y = a.y + first * a.y_step, count = lesser<Index>(a.pixels - first, kPixels);
  if (epilogue.only_clamps && !epilogue.half) {
    clamp_all(sums, epilogue);
    MTLCONV_UNROLL
    for (int row = 0; row < kVolumeRows; ++row) {
      if (row >= a.rows) continue;
      float* to = static_cast<float*>(epilogue.y) + y + row * a.y_pitch;
      MTLCONV_UNROLL
      for (int i = 0; i < kPixels; ++i, to = opaque(to + a.y_step)) {
        if (i < count) store(to, sums[row * kPixels + i]);
      }
    }
    return;
  }
  alignas(Floats) float spilled[kVolumeRows * kPixels * kLanes];
  Index offsets[kPixels];
  MTLCONV_UNROLL
  for (int i = 0; i < kVolumeRows * kPixels; ++i) store(spilled + i * kLanes, sums[i]);
  for (int i = 0; i < kPixels; ++i) offsets[i] = i * a.y_step;
  for (int row = 0; row < a.rows; ++row) {
    finish(epilogue, {spilled + row * kPixels * kLanes, kLanes, count, kLanes, offsets,
                      y + row * a.y_pitch, slopes});
  }
}

template <int kStride>
void filter_volume(const VolumeArguments& shared) {
  const VolumeArguments a = shared;
  constexpr int kWide = kRegisters > 16 ? kMaxVolumePixels : 4, kNarrow = (kWide + 1) / 2;
  Index first = 0;
  for (; a.pixels - first > kNarrow; first += kWide) volume_tile<kStride, kWide>(a, first);
  if (first < a.pixels) volume_tile<kStride, kNarrow>(a, first);
}

}  // namespace
}  // namespace mtlconv::cpu
