// For an application that has its own Metal device, buffers and command buffers. Objective-C++.
//
// The encode functions add dispatches to the caller's encoder, and never commit or wait. They
// replace its pipeline and its buffers 0 to 6. Its command buffer must retain its references, as
// the default kind does. Input and output must not overlap. On a discrete GPU, a layer that was not
// planned first uploads its weights on the library's own queue, and waits for that.
#pragma once

#import <Metal/Metal.h>
#include <mtlconv/mtlconv.h>

namespace mtlconv::metal {

/// A Device on the application's GPU. Each call makes a separate one, with its own pipelines.
MTLCONV_API Device adopt_device(id<MTLDevice> device);

/// A Tensor in `buffer`, which is retained and never copied. It may have any storage mode.
/// Throws std::invalid_argument unless `byte_offset` is a multiple of 16 and the tensor fits.
MTLCONV_API Tensor wrap(id<MTLBuffer> buffer, std::size_t byte_offset, Shape shape, DType dtype,
                        const Device& device);

/// Encodes Layer::run. A kernel is checked only if Layer::plan was called first
/// for this shape, since the check has to wait for the GPU.
MTLCONV_API void encode(id<MTLComputeCommandEncoder> encoder, const Layer& layer, const Tensor& x,
                        Tensor& y, const Tensor* residual = nullptr);

/// Encodes Model::run, on inputs of the model's own type. After Model::plan for these shapes and
/// this device it allocates no buffer. It works in the model's one arena, so frames must be
/// ordered, as they are on one command queue. Otherwise give each its own `scratch`, of at least
/// ModelPlan::arena_bytes.
MTLCONV_API void encode(id<MTLComputeCommandEncoder> encoder, const Model& model,
                        const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                        const Tensor* scratch = nullptr);

/// Encode the conversions of the same names in <mtlconv/tensor.h>.
MTLCONV_API void encode_to_slices(id<MTLComputeCommandEncoder> encoder, const Tensor& x,
                                  Tensor& slices);
MTLCONV_API void encode_from_slices(id<MTLComputeCommandEncoder> encoder, const Tensor& slices,
                                    Tensor& x);

}  // namespace mtlconv::metal
