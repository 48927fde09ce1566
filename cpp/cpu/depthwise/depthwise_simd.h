// The register tile of depthwise convolution: one vector of outputs in each of kHeight lines.
// Going across the input lines, each load serves every output line whose window holds it.
#pragma once

#include "cpu/convolution/epilogue_simd.h"

namespace mtlconv::cpu {
namespace {

// Evenly spaced lines, visited in order with as little arithmetic as addressing modes allow.
template <typename T>
class Lines {
 public:
  MTLCONV_INLINE Lines(const void* base, Index first, Index pitch)
      : address_(std::uintptr_t(base) + first * sizeof(T)), pitch_(pitch * sizeof(T)) {}

  // Call it for each line in turn, even those that are skipped.
  MTLCONV_INLINE T* operator[](int line) {
    if (line && line % 2 == 0) address_ = opaque(address_ + 2 * pitch_);
    return reinterpret_cast<T*>(address_ + line % 2 * pitch_);
  }

 private:
  std::uintptr_t address_, pitch_;  // Not pointers, as a skipped line may lie anywhere.
};

[[gnu::noinline]] void finish_lines(const float* sums, const DepthwiseArguments& a,
                                    const float* weights, Index y) {
  const Index lanes = lesser<Index>(a.outputs, kLanes);
  Index offsets[kMaxDepthwiseHeight];
  for (int line = 0; line < a.lines; ++line) offsets[line] = line * a.y_pitch;
  finish(*a.epilogue, {sums, kLanes, a.lines, lanes, offsets, y, weights + kPieceSlopes * kLanes});
}

template <int kTaps, int kHeight, bool kGrouped>
struct DepthwiseTile {
  using Sums = Floats[kHeight];

  template <int kChunk, bool kComplete>
  MTLCONV_INLINE static void accumulate(Sums& sums, const Chunk& chunk, const float* x, Index pitch,
                                        const float* weights, Ints sources) {
    Lines<const float> lines(x, chunk.x, pitch);
    const std::uint32_t missing = kComplete ? 0 : chunk.missing;
    Floats w[kChunk];
    MTLCONV_UNROLL
    for (int tap = 0; tap < kChunk; ++tap) {
      w[tap] = load(weights + chunk.weights + tap * kLanes);
    }
    MTLCONV_UNROLL
    for (int line = 0; line < kHeight + kChunk - 1; ++line) {
      const float* const from = lines[line];
      if (__builtin_expect(missing >> line & 1, 0)) continue;
      const Floats input = kGrouped ? permute(load(from), sources) : load(from);
      MTLCONV_UNROLL
      for (int tap = 0; tap < kChunk; ++tap) {
        const int out = line - tap;
        if (out >= 0 && out < kHeight) add_product(sums[out], input, w[tap]);
      }
    }
  }

  template <typename T, bool kComplete>
  MTLCONV_INLINE static void store_lines(Sums& sums, const DepthwiseArguments& a, Index y) {
    Lines<T> lines(a.epilogue->y, y, a.y_pitch);
    const int count = kComplete ? kHeight : a.lines;
    MTLCONV_UNROLL
    for (int out = 0; out < kHeight; ++out) {
      if (out < count) store(lines[out], sums[out]);
    }
  }

  template <bool kComplete>
  MTLCONV_INLINE static void compute(const DepthwiseArguments& a, const float* weights,
                                     const float* x, Index y) {
    Sums sums;
    const Floats bias = load(weights + kPieceBias * kLanes);
    MTLCONV_UNROLL
    for (int out = 0; out < kHeight; ++out) sums[out] = bias;
    for (int diagonal = 0; diagonal < (kGrouped ? a.diagonals : 1); ++diagonal) {
      const float* const taps = weights + diagonal * a.diagonal_floats;
      const Ints sources = lane_numbers() ^ diagonal;
      const Chunk* chunk = a.chunks;
      for (; chunk != a.shorter; ++chunk) {
        accumulate<kTaps, kComplete>(sums, *chunk, x, a.x_pitch, taps, sources);
      }
      for (; chunk != a.end; ++chunk) {
        accumulate<kTaps - 1, kComplete>(sums, *chunk, x, a.x_pitch, taps, sources);
      }
    }

    const Epilogue& epilogue = *a.epilogue;
    const bool is_light =
        __builtin_expect(epilogue.only_clamps, 1) || (epilogue.is_light && !epilogue.residual);
    if (__builtin_expect(is_light && a.outputs >= kLanes && !(kLean && epilogue.half), 1)) {
      activate_all(sums, epilogue, [&](int) { return weights + kPieceSlopes * kLanes; });
      if (!kLean && epilogue.half) return store_lines<Half, kComplete>(sums, a, y);
      return store_lines<float, kComplete>(sums, a, y);
    }
    alignas(Floats) float spilled[kHeight * kLanes];
    MTLCONV_UNROLL
    for (int out = 0; out < kHeight; ++out) store(spilled + out * kLanes, sums[out]);
    finish_lines(spilled, a, weights, y);
  }

  template <bool kComplete>
  [[gnu::noinline]] static void sweep(const DepthwiseArguments& a) {
    Index x = 0, y = a.y;
    for (Index left = a.outputs; left > 0; left -= a.width, x += a.x_step, y += a.y_step) {
      const float* weights = a.weights;
      const Index end = lesser(left, a.width);
      for (Index first = 0; first < end; first += kLanes, weights += a.piece_floats) {
        // A short bundle too ends with a pixel, so the last piece suits a vector that reaches back.
        if (__builtin_expect(first + kLanes > end, 0) && a.outputs >= kLanes) {
          first = end - kLanes;
          weights = a.weights + (a.width - 1) / kLanes * a.piece_floats;
        }
        compute<kComplete>(a, weights, a.x + x + first, y + first);
      }
    }
  }

  static void run(const DepthwiseArguments& a) {
    if constexpr (!kLean && kHeight > 1) {
      std::uint32_t missing = a.lines < kHeight;
      for (const Chunk* chunk = a.chunks; chunk != a.end; ++chunk) missing |= chunk->missing;
      if (!missing) return sweep<true>(a);
    }
    sweep<false>(a);
  }
};

template <typename T>
void stage(const StageArguments& shared) {
  const StageArguments a = shared;  // A copy, which no store can change.
  const T *from = static_cast<const T*>(a.from), *const end = static_cast<const T*>(a.end);
  const Index last = a.width > kLanes ? a.width - kLanes : 0;
  const auto fetch = [end](const T* x) { return load(x, int(lesser<Index>(kLanes, end - x))); };
  float* to = a.to;
  Index left = a.pixels;
  // Away from the input's end, these get loops over the pixels with nothing else in them.
  const Index room = end - from - (left - 1) * a.step - kLanes;
  if (a.sources && room >= a.firsts[(a.width - 1) / kLanes]) {
    for (Index i = 0; i < a.width; i += kLanes) {
      const Ints sources = read<Ints>(a.sources + i);
      const T* const x = from + a.firsts[i / kLanes];
      float* const y = to + lesser(i, last);
      for (Index pixel = 0; pixel < left; ++pixel) {
        store(y + pixel * a.width, permute(load(x + pixel * a.step), sources));
      }
    }
    return;
  }
  if (!a.sources && last == 0 && room >= 0) {
    for (; left--; from += a.step, to += a.width) store(to, load(from));
    return;
  }
  for (; left--; from += a.step, to += a.width) {
    if (a.sources) {
      for (Index i = 0; i < a.width; i += kLanes) {
        store(to + lesser(i, last),
              permute(fetch(from + a.firsts[i / kLanes]), read<Ints>(a.sources + i)));
      }
    } else {
      for (Index i = 0; i < last; i = opaque(i + kLanes)) store(to + i, load(from + i));
      store(to + last, fetch(from + last));
    }
  }
}

}  // namespace
}  // namespace mtlconv::cpu
