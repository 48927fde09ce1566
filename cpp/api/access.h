// What the library's own code may do with the public classes.
#pragma once

#include <mtlconv/layer.h>

#include "cpu/backend.h"

namespace mtlconv::detail {

struct Access {
  static Backend& backend(const Device& device) { return *device.backend_; }
  static Device device(std::shared_ptr<Backend> backend) { return Device(std::move(backend)); }
  static const std::shared_ptr<Buffer>& buffer(const Tensor& tensor) { return tensor.buffer_; }
  static LayerState& state(const Layer& layer) { return *layer.state_; }
  static Tensor tensor(std::shared_ptr<Buffer> buffer, Shape shape, DType dtype, Device device) {
    return Tensor(std::move(buffer), std::move(shape), dtype, std::move(device));
  }
};

// The value of MTLCONV_DEVICE, or null if it is unset or empty.
const char* device_from_environment();

inline Device cpu_device() { return Access::device(cpu::backend()); }

// Layer::run and the conversions of the same names, on any encoder for the tensors' device.
void run(Encoder& encoder, const Layer& layer, const Tensor& x, Tensor& out,
         const Tensor* residual);
void to_slices(Encoder& encoder, const Tensor& x, Tensor& slices);
void from_slices(Encoder& encoder, const Tensor& slices, Tensor& x);

}  // namespace mtlconv::detail
