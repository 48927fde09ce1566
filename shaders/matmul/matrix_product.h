// The variants of matrix_product.metal.
#pragma once

#include "dense/matrix.h"
#include "matmul/matmul.h"

// Type, BM, BN, BK, WM, WN, stages, and whether it also takes operands that are not aligned.
#define MATRIX_PRODUCT_VARIANTS(X)                                             \
  X(matrix_product_128x128, nvidia, f16, half, 128, 128, 32, 8, 1, 2, false)   \
  X(matrix_product_128x128, nvidia, f32, float, 128, 128, 16, 2, 2, 2, false)  \
  X(matrix_product_128x32, nvidia, f32, float, 128, 32, 16, 2, 1, 2, false)    \
  X(matrix_product_32x128, nvidia, f32, float, 32, 128, 16, 1, 2, 3, false)    \
  X(matrix_product_64x64, all, f16, half, 64, 64, 32, 4, 1, 3, true)           \
  X(matrix_product_64x64, all, f32, float, 64, 64, 16, 2, 2, 3, true)          \
  X(matrix_product_64x32, nvidia, f32, float, 64, 32, 16, 2, 1, 3, false)      \
  X(matrix_product_32x32_lean, nvidia, f32, float, 32, 32, 16, 1, 1, 4, false) \
  X(matrix_product_16x32, nvidia, f32, float, 16, 32, 32, 1, 2, 4, false)      \
  X(matrix_product_32x32, all, f16, half, 32, 32, 64, 2, 2, 3, true)           \
  X(matrix_product_32x32, all, f32, float, 32, 32, 32, 2, 2, 3, true)
