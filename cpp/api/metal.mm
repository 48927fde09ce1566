// <mtlconv/metal.h>.
#include <mtlconv/metal.h>

#include "base/report.h"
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

// Sends the dispatches that `work` makes on `device` to `encoder`.
template <typename Work>
void redirect(const char* op, id<MTLComputeCommandEncoder> encoder, const Device& device,
              Work work) {
  if (!encoder) refuse(op, "the encoder is nil");
  require_metal(op, device);
  with_pool([&] {
    // A concurrent encoder orders nothing by itself, and one layer may be several dispatches.
    const auto keep_order = [&] {
      if (encoder.dispatchType != MTLDispatchTypeConcurrent) return;
      [encoder memoryBarrierWithScope:MTLBarrierScopeBuffers];
    };
    const gpu::ExternalEncoding encoding(device, [&](const gpu::Dispatch& dispatch) {
      if (!can_encode(encoder, dispatch)) refuse(op, "the encoder is not on the tensors' GPU");
      keep_order();
      encode_dispatch(encoder, dispatch);
    });
    work();
    keep_order();
  });
}

}  // namespace

Device adopt_device(id<MTLDevice> device) {
  if (!device) refuse("adopt_device", "the device is nil");
  return gpu::make_device("metal", make_driver(device));
}

Tensor wrap(id<MTLBuffer> buffer, std::size_t byte_offset, Shape shape, DType dtype,
            const Device& device) {
  require_metal("wrap", device);
  return Tensor::adopt((__bridge void*)buffer, byte_offset, std::move(shape), dtype, device, {});
}

void encode(id<MTLComputeCommandEncoder> encoder, const Layer& layer, const Tensor& x, Tensor& y,
            const Tensor* residual) {
  redirect("encode", encoder, x.device(), [&] { layer.run(x, y, residual); });
}

void encode_to_slices(id<MTLComputeCommandEncoder> encoder, const Tensor& x, Tensor& slices) {
  redirect("encode_to_slices", encoder, x.device(), [&] { to_slices(x, slices); });
}

void encode_from_slices(id<MTLComputeCommandEncoder> encoder, const Tensor& slices, Tensor& x) {
  redirect("encode_from_slices", encoder, slices.device(), [&] { from_slices(slices, x); });
}

}  // namespace mtlconv::metal
