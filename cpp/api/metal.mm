// <mtlconv/metal.h>.
#include <mtlconv/metal.h>

#include "api/access.h"
#include "gpu/backend.h"
#include "gpu/external.h"
#include "metal/driver.h"
#include "metal/objects.h"

namespace mtlconv::metal {
namespace {

using detail::refuse;

void require_metal(const char* op, const Device& device) {
  if (device.name().rfind("metal", 0) != 0) {
    refuse(op, "the device is \"", device.name(), "\", but it must be a Metal device");
  }
}

// Calls `work` with the application's encoder as one for `device`.
template <typename Work>
void with_encoder(const char* op, id<MTLComputeCommandEncoder> encoder, const Device& device,
                  Work work) {
  if (!encoder) refuse(op, "the encoder is nil");
  require_metal(op, device);
  with_pool([&] {
    // A concurrent encoder orders nothing by itself, and one layer may be several dispatches.
    const auto keep_order = [&] {
      if (encoder.dispatchType != MTLDispatchTypeConcurrent) return;
      [encoder memoryBarrierWithScope:MTLBarrierScopeBuffers];
    };
    auto& queue = static_cast<gpu::Queue&>(detail::Access::backend(device));
    gpu::ExternalEncoder external(queue, [&](const gpu::Dispatch& dispatch) {
      if (!can_encode(encoder, dispatch)) refuse(op, "the encoder is not on the tensors' GPU");
      keep_order();
      encode_dispatch(encoder, dispatch);
    });
    work(external);
    keep_order();
  });
}

}  // namespace

Device adopt_device(id<MTLDevice> device) {
  if (!device) refuse("adopt_device", "the device is nil");
  return detail::Access::device(std::make_shared<gpu::GpuBackend>("metal", make_driver(device)));
}

Tensor wrap(id<MTLBuffer> buffer, std::size_t byte_offset, Shape shape, DType dtype,
            const Device& device) {
  require_metal("wrap", device);
  return Tensor::adopt((__bridge void*)buffer, byte_offset, std::move(shape), dtype, device, {});
}

void encode(id<MTLComputeCommandEncoder> encoder, const Layer& layer, const Tensor& x, Tensor& y,
            const Tensor* residual) {
  with_encoder("encode", encoder, x.device(),
               [&](auto& to) { detail::run(to, layer, x, y, residual); });
}

void encode(id<MTLComputeCommandEncoder> encoder, const Model& model,
            const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
            const Tensor* scratch) {
  if (outputs.empty()) refuse("encode", "there is no output");
  with_encoder("encode", encoder, outputs[0].device(),
               [&](auto& to) { detail::run(to, model, inputs, outputs, scratch); });
}

void encode_to_slices(id<MTLComputeCommandEncoder> encoder, const Tensor& x, Tensor& slices) {
  with_encoder("encode_to_slices", encoder, x.device(),
               [&](auto& to) { detail::to_slices(to, x, slices); });
}

void encode_from_slices(id<MTLComputeCommandEncoder> encoder, const Tensor& slices, Tensor& x) {
  with_encoder("encode_from_slices", encoder, slices.device(),
               [&](auto& to) { detail::from_slices(to, slices, x); });
}

}  // namespace mtlconv::metal
