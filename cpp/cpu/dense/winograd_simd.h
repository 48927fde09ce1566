// The transforms of Winograd's F(2, 3) and F(2, 2), nested over rows and columns. No output
// takes a point that holds an input from outside its window.
#pragma once

#include "cpu/convolution/epilogue_simd.h"

namespace mtlconv::cpu {
namespace {

template <int kTaps>
struct WinogradAxis {
  static constexpr int kOutputs = kTaps > 1 ? 2 : 1, kPoints = kTaps + kOutputs - 1;

  // Both work in place, on values `step` apart.
  MTLCONV_INLINE static void to_points(Floats* d, int step) {
    if constexpr (kTaps == 2) {
      d[0] -= d[step];
      d[2 * step] -= d[step];
    } else if constexpr (kTaps == 3) {
      const Floats second = d[step], third = d[2 * step];
      d[0] -= third;
      d[step] = second + third;
      d[2 * step] = third - second;
      d[3 * step] -= second;
    }
  }

  MTLCONV_INLINE static void from_points(Floats* m, int step) {
    if constexpr (kTaps == 2) {
      m[0] += m[step];
      m[step] += m[2 * step];
    } else if constexpr (kTaps == 3) {
      m[0] += m[step] + m[2 * step];
      m[step] = m[step] - m[2 * step] + m[3 * step];
    }
  }
};

template <int kRowTaps, int kColumnTaps>
struct WinogradTile {
  using Rows = WinogradAxis<kRowTaps>;
  using Columns = WinogradAxis<kColumnTaps>;
  static constexpr int kWidth = Columns::kPoints, kPoints = Rows::kPoints * kWidth;
  static constexpr int kOutputs = Rows::kOutputs * Columns::kOutputs;

  template <typename T>
  static void to_points(const WinogradInputs& a, const WinogradPlace& place, float* points,
                        Index pitch) {
    const T* pixels[kPoints];
    MTLCONV_UNROLL
    for (int i = 0; i < kPoints; ++i) {
      const Index row = place.rows.inputs[i / kWidth], column = place.columns.inputs[i % kWidth];
      pixels[i] = (row | column) < 0 ? static_cast<const T*>(a.zeros)
                                     : static_cast<const T*>(a.x) + row + column;
    }
    const Index channels = a.channels;
    for (Index next = 0; next < channels; next += kLanes) {
      const Index channel = lesser(next, channels - kLanes);
      Floats d[kPoints];
      MTLCONV_UNROLL
      for (int i = 0; i < kPoints; ++i) {
        d[i] = load(pixels[i] + channel);
        if (i % kWidth == kWidth - 1) Columns::to_points(d + i + 1 - kWidth, 1);
      }
      MTLCONV_UNROLL
      for (int column = 0; column < kWidth; ++column) {
        Rows::to_points(d + column, kWidth);
        float* const to = opaque(points + channel + column * pitch);
        MTLCONV_UNROLL
        for (int i = 0; i < kPoints; i += kWidth) store(to + i * pitch, d[column + i]);
      }
    }
  }

  static unsigned from_points(const WinogradOutputs& a, const WinogradPlace& place, float* points,
                              Index pitch) {
    const Epilogue& epilogue = *a.epilogue;
    const bool direct = epilogue.only_clamps && !epilogue.half;
    float* targets[kOutputs];
    Index y_offsets[kOutputs];
    MTLCONV_UNROLL
    for (int out = 0; out < kOutputs; ++out) {
      const Index row = place.rows.outputs[out / Columns::kOutputs];
      const Index column = place.columns.outputs[out % Columns::kOutputs];
      y_offsets[out] = (row | column) < 0 ? -1 : row + column;
      targets[out] = direct && y_offsets[out] >= 0
                         ? static_cast<float*>(epilogue.y) + y_offsets[out] + a.first_channel
                         : points + (kPoints + out) * pitch;
    }
    Floats probes[kOutputs] = {};  // Zero times each sum.
    for (Index next = 0; next < a.channels; next += kLanes) {
      const Index channel = lesser(next, a.channels - kLanes);
      Floats m[kPoints], sums[kOutputs];
      MTLCONV_UNROLL
      for (int column = 0; column < kWidth; ++column) {
        const float* const from = opaque(points + channel + column * pitch);
        MTLCONV_UNROLL
        for (int i = 0; i < kPoints; i += kWidth) m[column + i] = load(from + i * pitch);
        Rows::from_points(m + column, kWidth);
      }
      MTLCONV_UNROLL
      for (int out = 0; out < kOutputs; ++out) {
        Floats* const row = m + out / Columns::kOutputs * kWidth;
        if (out % Columns::kOutputs == 0) Columns::from_points(row, 1);
        sums[out] = row[out % Columns::kOutputs] + load(a.bias + channel);
        probes[out] = multiply_add(sums[out], Floats{}, probes[out]);
      }
      if (direct) clamp_all(sums, epilogue);
      MTLCONV_UNROLL
      for (int out = 0; out < kOutputs; ++out) store(targets[out] + channel, sums[out]);
    }
    unsigned suspects = 0;
    MTLCONV_UNROLL
    for (int out = 0; out < kOutputs; ++out) {
      const unsigned suspect = y_offsets[out] >= 0 && has_nan(probes[out]);
      suspects |= suspect << (out / Columns::kOutputs * 2 + out % Columns::kOutputs);
    }
    for (int out = 0; !direct && out < kOutputs; ++out) {
      if (y_offsets[out] < 0) continue;
      finish(epilogue, {points + (kPoints + out) * pitch, 0, 1, a.channels, y_offsets + out,
                        a.first_channel, a.slopes});
    }
    return suspects;
  }
};

}  // namespace
}  // namespace mtlconv::cpu
