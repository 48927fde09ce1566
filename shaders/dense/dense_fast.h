// The variants of dense_fast.metal, which has the parameters of dense_direct.h.
#pragma once

// Pixels, slices, aligned input channels.
#define DENSE_FAST_VARIANTS(X)             \
  X(direct_fast_any_2x2, all, 2, 2, false) \
  X(direct_fast_2x2, apple, 2, 2, true)    \
  X(direct_fast_4x2, nvidia, 4, 2, true)
