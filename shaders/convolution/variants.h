// Every variant of every family, listed once for its shader and for its host file. A name's last
// part is the tile that a thread or threadgroup makes. Entry points add _f32 or _f16 to it.
#pragma once

// The largest threadgroup of a kernel that runs in groups of any size.
#define ANY_THREADS 256

// Two entry points for a body that is a template on the storage type and further arguments.
#define BOTH_TYPES(name, body, ...)                                                   \
  KERNEL(name##_f32, float, float, ConvParams, ANY_THREADS, body<float, __VA_ARGS__>) \
  KERNEL(name##_f16, half, half, ConvParams, ANY_THREADS, body<half, __VA_ARGS__>)

#define BOTH_TYPES_STAGING(name, slots, body, ...)                         \
  STAGING_KERNEL(name##_f32, float, float, ConvParams, ANY_THREADS, slots, \
                 body<float, __VA_ARGS__>)                                 \
  STAGING_KERNEL(name##_f16, half, half, ConvParams, ANY_THREADS, slots, body<half, __VA_ARGS__>)

// clang-format off

// Multiplier (0: any, with any channel count).
#define DEPTHWISE_GENERAL_VARIANTS(X) \
  X(depthwise_general, 0)             \
  X(depthwise_general_m1, 1)          \
  X(depthwise_general_m2, 2)          \
  X(depthwise_general_m4, 4)

// Lanes, kernel rows (0: any, in a rolled loop), kernel columns, whether any width is taken in
// strips of that many, stride, tile rows, tile columns. Along an axis where the tile is 1, any
// stride works. kx7_1x4 and strip4_2x4 are for Apple's GPUs, with their 128 registers.
#define DEPTHWISE_TILE_VARIANTS(X)                              \
  X(depthwise_3x3_1x1, float4, 3, 3, false, 1, 1, 1)            \
  X(depthwise_3x3_2x1, float4, 3, 3, false, 1, 2, 1)            \
  X(depthwise_3x3_2x2, float4, 3, 3, false, 1, 2, 2)            \
  X(depthwise_3x3_4x2, float4, 3, 3, false, 1, 4, 2)            \
  X(depthwise_3x3_4x4, float4, 3, 3, false, 1, 4, 4)            \
  X(depthwise_3x3_s2_2x1, float4, 3, 3, false, 2, 2, 1)         \
  X(depthwise_5x5_s2_2x2, float4, 5, 5, false, 2, 2, 2)         \
  X(depthwise_kx5_1x7, float4, 0, 5, false, 1, 1, 7)            \
  X(depthwise_kx7_1x4, float4, 0, 7, false, 1, 1, 4)            \
  X(depthwise_kx7_2x7, float4, 0, 7, false, 1, 2, 7)            \
  X(depthwise_strip4_2x4, float4, 0, 4, true, 1, 2, 4)          \
  X(depthwise_strip4_1x8, float4, 0, 4, true, 1, 1, 8)          \
  X(depthwise_strip8_2x7, float4, 0, 8, true, 1, 2, 7)          \
  X(depthwise_strip8_1x1, float4, 0, 8, true, 1, 1, 1)          \
  X(depthwise_single_3x3_2x2, float, 3, 3, false, 1, 2, 2)      \
  X(depthwise_single_3x3_4x4, float, 3, 3, false, 1, 4, 4)      \
  X(depthwise_single_3x3_s2_2x2, float, 3, 3, false, 2, 2, 2)   \
  X(depthwise_single_5x5_2x2, float, 5, 5, false, 1, 2, 2)      \
  X(depthwise_single_5x5_4x4, float, 5, 5, false, 1, 4, 4)      \
  X(depthwise_single_5x5_s2_2x2, float, 5, 5, false, 2, 2, 2)   \
  X(depthwise_single_7x7_2x2, float, 7, 7, false, 1, 2, 2)      \
  X(depthwise_single_7x7_4x4, float, 7, 7, false, 1, 4, 4)      \
  X(depthwise_single_strip4_1x8, float, 0, 4, true, 1, 1, 8)    \
  X(depthwise_single_strip16_1x8, float, 0, 16, true, 1, 1, 8)  \
  X(depthwise_single_strip12_4x4, float, 0, 12, true, 1, 4, 4)  \
  X(depthwise_single_strip8_s2_2x4, float, 0, 8, true, 2, 2, 4) \
  X(depthwise_single_strip8_1x1, float, 0, 8, true, 1, 1, 1)

// Lanes, kernel size, stride, columns, beats that load together.
#define DEPTHWISE_COLUMN_VARIANTS(X)                       \
  X(depthwise_column_single_7x7_2x7, float, 7, 1, 7, 2)    \
  X(depthwise_column_single_5x5_2x7, float, 5, 1, 7, 2)    \
  X(depthwise_column_single_5x5_3x7, float, 5, 1, 7, 3)    \
  X(depthwise_column_single_5x5_s2_2x4, float, 5, 2, 4, 2)

// Channels, kernel size, tile rows.
#define DEPTHWISE_PICTURE_VARIANTS(X) \
  X(depthwise_grey_3x3, 1, 3, 4)      \
  X(depthwise_grey_5x5, 1, 5, 4)      \
  X(depthwise_rgb_3x3, 3, 3, 4)       \
  X(depthwise_rgb_5x5, 3, 5, 4)

// Pixels, slices of 4 outputs, aligned input channels, no window, staged weights.
#define DENSE_DIRECT_VARIANTS(X)                          \
  X(direct_any_1x1, 1, 1, false, false, false)            \
  X(direct_any_4x2, 4, 2, false, false, false)            \
  X(direct_2x1, 2, 1, true, false, false)                 \
  X(direct_4x2, 4, 2, true, false, false)                 \
  X(direct_pointwise_2x1, 2, 1, true, true, false)        \
  X(direct_pointwise_4x2, 4, 2, true, true, false)        \
  X(direct_staged_any_2x4, 2, 4, false, false, true)      \
  X(direct_staged_2x4, 2, 4, true, false, true)           \
  X(direct_staged_pointwise_2x4, 2, 4, true, true, true)
#define DIRECT_STAGED_ROWS 64

// Stride, aligned input channels.
#define DENSE_3X3_VARIANTS(X)       \
  X(dense_3x3_4x1, 1, true)         \
  X(dense_3x3_s2_4x1, 2, true)      \
  X(dense_3x3_any_4x1, 1, false)    \
  X(dense_3x3_any_s2_4x1, 2, false)

// Tile rows, columns and depth, SIMD groups down and across, stages, gathered input channels. The
// lean ones leave room for more threadgroups on a core, which Apple's GPUs need.
#define MATRIX_F16_VARIANTS(X)                           \
  X(matrix_128x128x32, 128, 128, 32, 8, 1, 2, false)     \
  X(matrix_128x64x32, 128, 64, 32, 4, 1, 2, false)       \
  X(matrix_64x128x32, 64, 128, 32, 4, 1, 2, false)       \
  X(matrix_64x64x64, 64, 64, 64, 4, 1, 2, false)         \
  X(matrix_64x64x32, 64, 64, 32, 4, 1, 4, false)         \
  X(matrix_64x64x32_lean, 64, 64, 32, 2, 2, 2, false)    \
  X(matrix_64x32x32, 64, 32, 32, 4, 1, 5, false)         \
  X(matrix_128x16x32, 128, 16, 32, 4, 1, 3, false)       \
  X(matrix_64x16x64, 64, 16, 64, 4, 1, 3, false)         \
  X(matrix_32x32x64, 32, 32, 64, 2, 2, 4, false)         \
  X(matrix_gather_64x128x32, 64, 128, 32, 4, 1, 2, true) \
  X(matrix_gather_64x64x32, 64, 64, 32, 4, 1, 2, true)   \
  X(matrix_gather_64x32x32, 64, 32, 32, 4, 1, 2, true)   \
  X(matrix_gather_64x16x32, 64, 16, 32, 4, 1, 2, true)   \
  X(matrix_gather_32x32x64, 32, 32, 64, 2, 2, 2, true)   \
  X(matrix_gather_32x64x64, 32, 64, 64, 2, 2, 2, true)

#define MATRIX_F32_VARIANTS(X)                           \
  X(matrix_128x128x16, 128, 128, 16, 2, 2, 2, false)     \
  X(matrix_64x64x32, 64, 64, 32, 2, 2, 2, false)         \
  X(matrix_64x64x16_lean, 64, 64, 16, 2, 2, 2, false)    \
  X(matrix_128x32x16, 128, 32, 16, 4, 1, 3, false)       \
  X(matrix_128x32x16_lean, 128, 32, 16, 2, 1, 2, false)  \
  X(matrix_128x16x16, 128, 16, 16, 2, 1, 2, false)       \
  X(matrix_64x32x16, 64, 32, 16, 2, 2, 5, false)         \
  X(matrix_64x16x32, 64, 16, 32, 4, 1, 3, false)         \
  X(matrix_32x32x32, 32, 32, 32, 2, 2, 4, false)         \
  X(matrix_gather_128x80x16, 128, 80, 16, 4, 1, 2, true) \
  X(matrix_gather_128x64x16, 128, 64, 16, 4, 1, 2, true) \
  X(matrix_gather_128x40x8, 128, 40, 8, 4, 1, 3, true)   \
  X(matrix_gather_128x32x16, 128, 32, 16, 4, 1, 2, true) \
  X(matrix_gather_128x24x16, 128, 24, 16, 2, 1, 2, true) \
  X(matrix_gather_128x16x16, 128, 16, 16, 4, 1, 2, true) \
  X(matrix_gather_64x64x16, 64, 64, 16, 1, 4, 3, true)   \
  X(matrix_gather_64x48x16, 64, 48, 16, 2, 1, 2, true)   \
  X(matrix_gather_64x24x8, 64, 24, 8, 2, 1, 3, true)     \
  X(matrix_gather_32x48x32, 32, 48, 32, 2, 2, 3, true)   \
  X(matrix_gather_32x32x32, 32, 32, 32, 2, 2, 3, true)

// Slots of threadgroup memory: the stages, then a slot for each row's window if inputs are
// gathered. Afterwards the results pass through it, in a band of 16 rows for each SIMD group.
#define MATRIX_STAGE_SLOTS(bytes, rows, columns, depth) ((rows + columns) * depth * bytes / 16)
#define MATRIX_LARGER(a, b) ((a) > (b) ? (a) : (b))
#define MATRIX_SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define MATRIX_BAND_COLUMNS(columns, groups) \
  ((columns) <= 80 ? (columns) : (columns) / ((groups) > 4 ? 4 : 2))
#define MATRIX_BAND_PITCH(columns) (((columns) + 15) / 16 * 4 + 2)
#define MATRIX_SLOTS(bytes, rows, columns, depth, down, across, stages, gather)                 \
  MATRIX_LARGER(stages * MATRIX_STAGE_SLOTS(bytes, rows, columns, depth) + (gather ? rows : 0), \
                down * across * 16 *                                                            \
                    MATRIX_BAND_PITCH(MATRIX_BAND_COLUMNS(columns / across, down * across)))

// Tile rows and columns, units in a step, SIMD groups down and across, stages. The patch takes what
// the stages leave of PATCH_SLOTS.
#define MATRIX_PATCH_VARIANTS(X)              \
  X(matrix_patch_256x32, 256, 32, 8, 4, 1, 2) \
  X(matrix_patch_256x16, 256, 16, 8, 4, 1, 3) \
  X(matrix_patch_128x80, 128, 80, 6, 4, 1, 2) \
  X(matrix_patch_128x72, 128, 72, 4, 4, 1, 2) \
  X(matrix_patch_128x64, 128, 64, 6, 4, 1, 2) \
  X(matrix_patch_128x56, 128, 56, 8, 4, 1, 2) \
  X(matrix_patch_128x48, 128, 48, 6, 4, 1, 2) \
  X(matrix_patch_128x32, 128, 32, 8, 4, 1, 2) \
  X(matrix_patch_64x144, 64, 144, 4, 4, 1, 2) \
  X(matrix_patch_64x128, 64, 128, 4, 4, 1, 2) \
  X(matrix_patch_64x96, 64, 96, 6, 4, 1, 2)   \
  X(matrix_patch_64x80, 64, 80, 6, 4, 1, 2)   \
  X(matrix_patch_64x64, 64, 64, 8, 4, 1, 2)   \
  X(matrix_patch_64x48, 64, 48, 8, 4, 1, 2)   \
  X(matrix_patch_64x32, 64, 32, 8, 4, 1, 3)   \
  X(matrix_patch_64x16, 64, 16, 16, 4, 1, 2)  \
  X(matrix_patch_32x32, 32, 32, 12, 2, 2, 3)
#define PATCH_SLOTS 2048

// Stride (0: any).
#define TRANSPOSED_GENERAL_VARIANTS(X) \
  X(transposed_general, 0)             \
  X(transposed_general_s2, 2)

// Side of a threadgroup's square of outputs.
#define TRANSPOSED_STAGED_VARIANTS(X) X(transposed_staged_input, 8)
#define TRANSPOSED_STAGED_PIXELS 128
#define TRANSPOSED_STAGED_SLICES 4

// Staged weights.
#define TRANSPOSED_3X3_VARIANTS(X)  \
  X(transposed_3x3_s2, false)       \
  X(transposed_3x3_s2_staged, true)
#define TRANSPOSED_3X3_STAGED_INPUTS 32

// Stride, output channels, positions down.
#define TRANSPOSED_THIN_VARIANTS(X)       \
  X(transposed_thin_s2_o1, 2, 1, 1)       \
  X(transposed_thin_s2_o2, 2, 2, 1)       \
  X(transposed_thin_s2_o3, 2, 3, 2)       \
  X(transposed_thin_s2_o4, 2, 4, 2)       \
  X(transposed_thin_s3_o1, 3, 1, 4)       \
  X(transposed_thin_s4_o1, 4, 1, 2)

// Lanes, kernel size at stride 2 (0: any kernel and stride), positions down and across.
#define TRANSPOSED_DEPTHWISE_VARIANTS(X)                \
  X(transposed_depthwise, float4, 0, 1, 1)              \
  X(transposed_depthwise_single, float, 0, 1, 1)        \
  X(transposed_depthwise_2x2_s2, float4, 2, 1, 1)       \
  X(transposed_depthwise_3x3_s2, float4, 3, 1, 2)       \
  X(transposed_depthwise_4x4_s2_1x1, float4, 4, 1, 1)   \
  X(transposed_depthwise_4x4_s2_2x2, float4, 4, 2, 2)   \
  X(transposed_depthwise_single_4x4_s2, float, 4, 2, 1)

// A layout conversion's square tile, in pixels and in channels.
#define TRANSPOSE_TILE 32

// clang-format on
