#include "gpu/backend.h"

namespace mtlconv::gpu {

// Each has a function add_NAME(), in the host half of the shader of that name.
#define MTLCONV_FAMILIES(X) \
  X(depthwise_tile)         \
  X(depthwise_column)       \
  X(depthwise_ring)         \
  X(depthwise_picture)      \
  X(depthwise_general)      \
  X(depthwise_signal) \
  X(matrix)                 \
  X(matrix_patch)           \
  X(matrix_stem)            \
  X(dense_3x3)              \
  X(dense_deep)             \
  X(dense_direct)           \
  X(dense_grouped)          \
  X(dense_thin)             \
  X(transposed_thin)        \
  X(transposed_depthwise)   \
  X(transposed_3x3)         \
  X(transposed_staged)      \
  X(transposed_general)     \
  X(copy)                   \
  X(transpose)              \
  X(elementwise)            \
  X(pooling)                \
  X(resize)                 \
  X(reduce)                 \
  X(normalize)              \
  X(matmul)                 \
  X(winograd)               \
  X(winograd_fused)         \
  X(block_matrix)           \
  X(squeeze_excite)         \
  X(stream) \
  X(frame)                  \
  X(convert)

#define DECLARE_FAMILY(family) void add_##family(GpuBackend& backend);
MTLCONV_FAMILIES(DECLARE_FAMILY)

// Earlier releases had these, so programs may force them.
constexpr const char* kRetiredKernels[] = {"depthwise_3x3_4x4",
                                           "depthwise_5x5_s2_2x2",
                                           "depthwise_column_single_5x5_2x7",
                                           "depthwise_column_single_5x5_3x7",
                                           "depthwise_column_single_7x7_2x7",
                                           "depthwise_rgb_5x5",
                                           "matrix_128x128x32",
                                           "matrix_128x64x32",
                                           "matrix_64x128x32",
                                           "matrix_patch_128x56",
                                           "matrix_patch_256x16",
                                           "matrix_patch_32x32",
                                           "matrix_patch_64x128",
                                           "matrix_patch_64x144",
                                           "matrix_patch_64x16",
                                           "matrix_patch_64x48",
                                           "matrix_patch_64x64",
                                           "matrix_patch_64x80"};

GpuBackend::GpuBackend(std::string device_name, std::unique_ptr<Driver> driver)
    : Queue(std::move(device_name), std::move(driver)), machine(machine_for(limits())) {
#define ADD_FAMILY(family) add_##family(*this);
  MTLCONV_FAMILIES(ADD_FAMILY)
  left_out.insert(std::begin(kRetiredKernels), std::end(kRetiredKernels));
}

}  // namespace mtlconv::gpu
