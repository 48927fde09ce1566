// The register tile of dense, grouped and transposed convolution: kPixels pixels, read where they
// lie, times kVectors vectors of output channels.
//
// With kFold > 1, kFold neighbouring lanes belong to one output channel and take consecutive
// inputs. That fills the lanes when there are few outputs, or an awkward number of them.
#pragma once

#include "cpu/convolution/epilogue_simd.h"

namespace mtlconv::cpu {
namespace {

[[gnu::noinline]] void finish_pixels(const float* sums, int pitch, int pixels,
                                     const Index* y_offsets, const GemmArguments& a) {
  finish(*a.epilogue, {sums + a.first_kept, pitch, pixels, a.end_kept - a.first_kept, y_offsets,
                       a.first_channel + a.first_kept, a.slopes});
}

template <int kFold, int kVectors, int kPixels>
struct GemmTile {
  static constexpr int kSums = kPixels * kVectors, kPitch = kVectors * kLanes / kFold;
  using Sums = Floats[kSums];
  using Pixels = const float* [kPixels];

  template <bool kMasked>
  MTLCONV_INLINE static void multiply(Sums& sums, const Pixels& pixels, Index input,
                                      const float* weights, Ints mask = Ints{}) {
    Floats w[kVectors];
    MTLCONV_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = load(weights + v * kLanes);
    MTLCONV_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      Floats x = repeat<kFold>(pixels[p] + input);
      if constexpr (kMasked) x = Floats(Ints(x) & mask);
      MTLCONV_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[p * kVectors + v] = multiply_add(x, w[v], sums[p * kVectors + v]);
      }
    }
  }

  // The tiles share the work of fetching the next panel: each takes one vector of every step.
  MTLCONV_INLINE static void accumulate_and_fetch(Sums& sums, const Pixels& pixels,
                                                  const GemmArguments& a, Index tile) {
    constexpr int kOrder[] = {0, 2, 1, kVectors - 1};  // Cache lines tend to arrive in pairs.
    const float* weights = a.weights;
    // The next panel may be narrower than this one, and end the weights: so no pointer is formed.
    const Index ahead = (a.next_weights - weights + kOrder[tile & 3] * kLanes) * sizeof(float);
    for (Index input = 0; input != a.depth; ++input, weights += kVectors * kLanes) {
      __builtin_prefetch(reinterpret_cast<const void*>(std::uintptr_t(weights) + ahead), 0, 2);
      multiply<false>(sums, pixels, input, weights);
    }
  }

  // One loop goes through the rows of all planes: a further level slows an image's short sums.
  MTLCONV_INLINE static void accumulate(Sums& sums, const Pixels& pixels, const GemmArguments& a) {
    const int tail = int(a.depth & (kFold - 1));
    Index row_input = 0, row_weights = 0, rows_left = a.rows.count;
    for (Index lines = a.planes.count * a.rows.count; lines > 0;
         --lines, row_weights += a.rows.weight_step, row_input += a.rows.x_step) {
      if (__builtin_expect(rows_left-- == 0, 0)) {
        rows_left += a.rows.count;
        row_weights += a.planes.weight_step - a.rows.count * a.rows.weight_step;
        row_input += a.planes.x_step - a.rows.count * a.rows.x_step;
      }
      for (Index column = 0; column < a.columns.count; ++column) {
        const float* weights = a.weights + (row_weights + column * a.columns.weight_step);
        Index input = row_input + column * a.columns.x_step;
        const Index end = input + a.depth - tail;
        do {
          multiply<false>(sums, pixels, input, weights);
          weights += kVectors * kLanes;
          input += kFold;
        } while (input != end);
        // The last step reaches back instead of past the end, and blanks the inputs it has had.
        if (kFold > 1 && tail) {
          multiply<true>(sums, pixels, input + tail - kFold, weights,
                         (lane_numbers() & (kFold - 1)) >= kFold - tail);
        }
      }
    }
  }

  // Adds up each channel's lanes, which leaves the pixels' channels side by side.
  template <int kCount = kSums, int kRemaining = kFold>
  MTLCONV_INLINE static void unfold(Sums& sums, float* to) {
    if constexpr (kRemaining == 1) {
      MTLCONV_UNROLL
      for (int i = 0; i < kCount; ++i) store(to + i * kLanes, sums[i]);
    } else {
      MTLCONV_UNROLL
      for (int i = 0; i < kCount; i += 2) {
        sums[i / 2] = add_pairs(sums[i], sums[lesser(i + 1, kCount - 1)]);
      }
      unfold<(kCount + 1) / 2, kRemaining / 2>(sums, to);
    }
  }

  MTLCONV_INLINE static void start(Sums& sums, const Index* y_offsets, const GemmArguments& a) {
    if (kFold == 1 && a.resumes) {
      MTLCONV_UNROLL
      for (int i = 0; i < kSums; ++i) {
        const int v = i % kVectors, channel = v + 1 < kVectors ? v * kLanes : a.channels - kLanes;
        sums[i] =
            load(static_cast<const float*>(a.epilogue->y) + y_offsets[i / kVectors] + channel);
      }
    } else {
      MTLCONV_UNROLL
      for (int i = 0; i < kSums; ++i) sums[i] = load(a.bias + i % kVectors * kLanes);
    }
  }

  template <typename T>
  MTLCONV_INLINE static void store_pixel(T* to, const Sums& sums, int pixel, int last) {
    MTLCONV_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      store(to + (v + 1 < kVectors ? v * kLanes : last), sums[pixel * kVectors + v]);
    }
  }

  template <typename T>
  MTLCONV_INLINE static void store_tile(const Sums& sums, const Index* y_offsets,
                                        const GemmArguments& a, int last) {
    T* const y = static_cast<T*>(a.epilogue->y);
    const Index first = a.first_channel;
    MTLCONV_UNROLL
    for (int p = 0; p < kPixels; ++p) store_pixel(y + (first + y_offsets[p]), sums, p, last);
  }

  // Unfolded sums of neighbouring pixels already lie as they will in y.
  MTLCONV_INLINE static void store_run(const float* unfolded, Index offset,
                                       const GemmArguments& a) {
    float* const y = static_cast<float*>(a.epilogue->y) + (a.first_channel + offset);
    Floats run[kSums / kFold];
    MTLCONV_UNROLL
    for (int i = 0; i < kSums / kFold; ++i) run[i] = load(unfolded + i * kLanes);
    clamp_all(run, *a.epilogue);
    MTLCONV_UNROLL
    for (int i = 0; i < kSums / kFold; ++i) store(y + i * kLanes, run[i]);
  }

  MTLCONV_INLINE static void write(Sums& sums, const Index* y_offsets, const GemmArguments& a,
                                   bool direct) {
    alignas(Floats) float spilled[kPixels * kPitch + 2 * kLanes];
    if constexpr (kFold == 1) {
      const int last = kVectors > 1 ? a.channels - kLanes : 0;
      if (direct) {
        const auto channel = [&](int i) {
          return (i + 1) % kVectors ? i % kVectors * kLanes : last;
        };
        if (const auto* residual = static_cast<const float*>(a.epilogue->residual)) {
          MTLCONV_UNROLL
          for (int i = 0; i < kSums; ++i) {
            sums[i] += load(residual + (a.first_channel + y_offsets[i / kVectors]) + channel(i));
          }
        }
        activate_all(sums, *a.epilogue, [&](int i) { return a.slopes + channel(i); });
        if (!kLean && a.epilogue->half) return store_tile<Half>(sums, y_offsets, a, last);
        return store_tile<float>(sums, y_offsets, a, last);
      }
      MTLCONV_UNROLL
      for (int p = 0; p < kPixels; ++p) store_pixel(spilled + p * kPitch, sums, p, last);
    } else {
      unfold(sums, spilled);
      if constexpr (kPixels * kPitch % kLanes == 0) {
        if (direct && y_offsets[kPixels - 1] - y_offsets[0] == (kPixels - 1) * kPitch) {
          return store_run(spilled, y_offsets[0], a);
        }
      }
    }
    finish_pixels(spilled, kPitch, kPixels, y_offsets, a);
  }

  static void run(const GemmArguments& a) {
    const bool fills = kFold == 1 ? a.channels >= kLanes : a.channels == kPitch;
    const bool direct = (kFold == 1 ? a.epilogue->is_light : a.epilogue->only_clamps) &&
                        !((kLean || kFold > 1) && a.epilogue->half) && fills &&
                        a.end_kept - a.first_kept == a.channels;
    for (Index first = 0; first < a.tiles * kPixels; first += kPixels) {
      Pixels pixels;
      Sums sums;
      MTLCONV_UNROLL
      for (int p = 0; p < kPixels; ++p) pixels[p] = a.x + a.x_offsets[first + p];
      start(sums, a.y_offsets + first, a);
      // A smaller tile has no slot to spare for a prefetch.
      if (kFold == 1 && kVectors > 2 && kSums > 12 && a.next_weights) {
        accumulate_and_fetch(sums, pixels, a, a.first_tile + first / kPixels);
      } else {
        accumulate(sums, pixels, a);
      }
      write(sums, a.y_offsets + first, a, direct);
    }
  }
};

// The largest tile that fits in the registers beside its weights and an input, and a few others
// for what is left over: every one of them takes time to compile.
constexpr int tile_pixels(int fold, int vectors, int wanted) {
  const int most = lesser(kMaxGemmPixels, (kRegisters - 1) / vectors - 1);
  if (fold > 1 || kLean) return wanted <= 2 ? 2 : most;
  return lesser(most, wanted == 3 && most > 6 ? 4 : wanted == 5 && most > 6 ? 6 : wanted);
}

template <int kFold, int kIndex = 0>
constexpr void enter_tiles(GemmKernels& kernels) {
  constexpr int kVectors = kIndex / kMaxGemmPixels + 1;
  if constexpr (kVectors <= (kRegisters > 16 ? 4 : 3)) {
    constexpr int kPixels = tile_pixels(kFold, kVectors, kIndex % kMaxGemmPixels + 1);
    kernels.tile[kVectors - 1][kIndex % kMaxGemmPixels] = {GemmTile<kFold, kVectors, kPixels>::run,
                                                           kPixels};
    enter_tiles<kFold, kIndex + 1>(kernels);
  }
}

template <int kFold>
constexpr GemmKernels gemm_kernels(const char* name) {
  GemmKernels kernels{name, kFold, kRegisters / 8, {}};
  enter_tiles<kFold>(kernels);
  return kernels;
}

}  // namespace
}  // namespace mtlconv::cpu
