// Winograd's first transform, from a tile's inputs to its points: see winograd_tiles.h.
#pragma once

#include "dense/winograd_tiles.h"
#include "shared.h"

// One axis, in place.
template <int COUNT>
METAL_FUNC void to_points(thread float (&v)[COUNT]) {
  constexpr int FIRST = COUNT - 5;
  constexpr float A = WINOGRAD_NEAR(COUNT), B = WINOGRAD_FAR(COUNT);
  const float d0 = v[FIRST], d1 = v[FIRST + 1], d2 = v[FIRST + 2], d3 = v[FIRST + 3];
  const float near_even = fma(-B * B, d1, d3), near_odd = fma(-B * B, d0, d2);
  const float far_even = fma(-A * A, d1, d3), far_odd = fma(-A * A, d0, d2);
  const float zero = fma(A * A * B * B, v[0], fma(-(A * A + B * B), d1, d3));
  v[4] = fma(A * A * B * B, d0, fma(-(A * A + B * B), d2, v[COUNT - 1]));
  v[0] = fma(A, near_odd, near_even);
  v[1] = fma(-A, near_odd, near_even);
  v[2] = fma(B, far_odd, far_even);
  v[3] = fma(-B, far_odd, far_even);
  if (COUNT == 6) v[COUNT - 1] = zero;
}

// For the points +-own, where the other two pairs are +-a and +-b.
METAL_FUNC float2 point_pair(thread const float (&v)[7], float own, float a, float b) {
  const float sum = a * a + b * b, product = a * a * b * b;
  const float even = fma(product, v[1], fma(-sum, v[3], v[5]));
  const float odd = fma(product, v[0], fma(-sum, v[2], v[4]));
  return float2(fma(own, odd, even), fma(-own, odd, even));
}

METAL_FUNC void to_points(thread float (&v)[7]) {
  constexpr float A = WINOGRAD_NEAR(7), B = WINOGRAD_FAR(7), C = WINOGRAD_MIDDLE;
  constexpr float SUM = A * A + B * B, PRODUCT = A * A * B * B;
  const float2 inner = point_pair(v, A, B, C), outer = point_pair(v, B, A, C);
  const float2 middle = point_pair(v, C, A, B);
  v[4] = fma(-C * C, fma(PRODUCT, v[0], fma(-SUM, v[2], v[4])),
             fma(PRODUCT, v[2], fma(-SUM, v[4], v[6])));
  v[0] = inner.x;
  v[1] = inner.y;
  v[2] = outer.x;
  v[3] = outer.y;
  v[5] = middle.x;
  v[6] = middle.y;
}

// Writes them `pitch` apart.
template <int COUNT, typename Handle>
METAL_FUNC void write_points(thread float (&rows)[COUNT][COUNT], Handle points, uint first,
                             uint pitch) {
  UNROLL for (int i = 0; i < COUNT; ++i) to_points(rows[i]);
  UNROLL for (int j = 0; j < COUNT; ++j) {
    float column[COUNT];
    UNROLL for (int i = 0; i < COUNT; ++i) column[i] = rows[i][j];
    to_points(column);
    UNROLL for (int i = 0; i < COUNT; ++i) {
      write(points, uint(i * COUNT + j) * pitch + first, column[i]);
    }
  }
}
