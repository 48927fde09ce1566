// Sums, extremes and moments: of a few taps in each lane, or along each of some runs.
#pragma once

#include "cpu/simd/functions.h"

namespace mtlconv::cpu {
namespace {

template <Fold kFold>
struct Folder {
  static constexpr bool kMoments = kFold == Fold::moments;

  MTLCONV_INLINE static Floats join(Floats a, Floats b) {
    return kFold == Fold::max ? maximum(a, b) : kFold == Fold::min ? minimum(a, b) : a + b;
  }
  MTLCONV_INLINE static Folder of(Floats x, Floats center) {
    if constexpr (kMoments) x -= center;
    return {x, x * x};
  }
  MTLCONV_INLINE void add(Floats x, Floats center) {
    if constexpr (kMoments) x -= center, squares = multiply_add(x, x, squares);
    value = join(value, x);
  }
  MTLCONV_INLINE void add(const Folder& other) {
    value = join(value, other.value), squares += other.squares;
  }

  Floats value, squares;
};

// Some vectors from `column` on. The first `done` lanes already hold their results.
template <Fold kFold, int kVectors>
MTLCONV_INLINE void fold_tile(const TapArguments& a, const float* x, Index y, Index column,
                              int lanes = kLanes, int done = 0) {
  using F = Folder<kFold>;
  F folds[kVectors];
  Floats centers[kVectors] = {};
  x += column, y += column;
  MTLCONV_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    if constexpr (F::kMoments) centers[v] = load(a.y.centers + y + v * kLanes, lanes);
    folds[v] = F::of(load(x + a.taps[0] + v * kLanes, lanes), centers[v]);
  }
  for (Index t = 1; t < a.tap_count; ++t) {
    const float* const tap = x + a.taps[t];
    MTLCONV_UNROLL
    for (int v = 0; v < kVectors; ++v) folds[v].add(load(tap + v * kLanes, lanes), centers[v]);
  }
  const auto put = [&](float* to, Floats value) __attribute__((always_inline)) {
    const Floats old = a.resumes ? load(to, lanes) : value;
    if (a.resumes) value = F::join(old, value);
    if constexpr (kFold == Fold::sum) value *= a.scale;
    store(to, done && a.resumes ? (lane_numbers() < done ? old : value) : value, lanes);
  };
  MTLCONV_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    put(a.y.values + y + v * kLanes, folds[v].value);
    if constexpr (F::kMoments) put(a.y.squares + y + v * kLanes, folds[v].squares);
  }
}

template <Fold kFold>
void fold_taps(const TapArguments& arguments) {
  const TapArguments a = arguments;  // A copy, which no store can change.
  const int lanes = int(lesser<Index>(a.width, kLanes));
  for (Index pixel = 0; pixel < a.pixels; ++pixel) {
    const float* const x = a.x + pixel * a.x_step;
    const Index y = pixel * a.width;
    Index i = 0;
    for (; i + 4 * kLanes <= a.width; i += 4 * kLanes) fold_tile<kFold, 4>(a, x, y, i);
    if (i + 2 * kLanes <= a.width) fold_tile<kFold, 2>(a, x, y, i), i += 2 * kLanes;
    for (; i < a.width; i += kLanes) {
      const Index column = lesser(i, a.width - lanes);
      fold_tile<kFold, 1>(a, x, y, column, lanes, int(i - column));
    }
  }
}

template <Fold kFold>
MTLCONV_INLINE Folder<kFold> fold_run(const float* x, Index width, Floats center) {
  using F = Folder<kFold>;
  const Floats neutral = kFold == Fold::max   ? splat(-kInfinity)
                         : kFold == Fold::min ? splat(kInfinity)
                                              : center;
  if (width < kLanes) {
    return F::of(lane_numbers() < int(width) ? load(x, int(width)) : neutral, center);
  }
  // The last vector reaches back, and blanks what the others have.
  const Index last = (width - 1) & -kLanes;
  const Ints is_new = lane_numbers() >= int(last + kLanes - width);
  F total = F::of(is_new ? load(x + width - kLanes) : neutral, center);
  Index i = 0;
  if (last >= 7 * kLanes) {
    F second = F::of(load(x), center), third = F::of(load(x + kLanes), center),
      fourth = F::of(load(x + 2 * kLanes), center);
    for (i = 3 * kLanes; i + 4 * kLanes <= last; i += 4 * kLanes) {
      total.add(load(x + i), center);
      second.add(load(x + i + kLanes), center);
      third.add(load(x + i + 2 * kLanes), center);
      fourth.add(load(x + i + 3 * kLanes), center);
    }
    total.add(second), third.add(fourth), total.add(third);
  }
  for (; i < last; i += kLanes) total.add(load(x + i), center);
  return total;
}

// Lane i of the result joins all the lanes of vectors[i].
template <Floats (*join)(Floats, Floats), int kCount = kLanes>
MTLCONV_INLINE Floats join_lanes(const Floats* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    return join_pairs<join>(join_lanes<join, kCount / 2>(vectors),
                            join_lanes<join, kCount / 2>(vectors + kCount / 2), Lanes{});
  }
}

template <Fold kFold>
void fold_runs(const float* x, Index runs, Index width, const FoldResults& y) {
  using F = Folder<kFold>;
  Floats values[kLanes], squares[kLanes];
  for (Index first = 0; first < runs; first += kLanes) {
    for (Index i = 0, run = first; i < kLanes; ++i, ++run) {
      F total = {};
      if (run < runs) {
        total = fold_run<kFold>(x + run * width, width, splat(F::kMoments ? y.centers[run] : 0));
      }
      values[i] = total.value;
      if constexpr (F::kMoments) squares[i] = total.squares;
    }
    store(y.values + first, join_lanes<F::join>(values));
    if constexpr (F::kMoments) store(y.squares + first, join_lanes<F::join>(squares));
  }
}

}  // namespace
}  // namespace mtlconv::cpu
