// What the library's own code may do with the public classes.
#pragma once

#include <mtlconv/layer.h>
#include <mtlconv/model.h>

#include "cpu/backend.h"
#include "runtime/planner.h"

namespace mtlconv::detail {

struct Access {
  static Backend& backend(const Device& device) { return *device.backend_; }
  static Device device(std::shared_ptr<Backend> backend) { return Device(std::move(backend)); }
  static const std::shared_ptr<Buffer>& buffer(const Tensor& tensor) {
    if (tensor.buffer_) return tensor.buffer_;
    refuse("trace", "a traced tensor has no values yet, so it cannot be read, shared or given as",
           " `out`. Use layers and mtlconv.ops on it");
  }
  static const Symbol* symbol(const Tensor& tensor) { return tensor.symbol_.get(); }
  static ModelState& state(const Model& model) { return *model.state_; }
  static LayerState& state(const Layer& layer) { return *layer.state_; }
  static Tensor tensor(std::shared_ptr<Buffer> buffer, Shape shape, DType dtype, Device device) {
    return Tensor(std::move(buffer), std::move(shape), dtype, std::move(device));
  }
  static Tensor traced(std::shared_ptr<const Symbol> symbol, Shape shape, DType dtype,
                       Device device) {
    Tensor made(nullptr, std::move(shape), dtype, std::move(device));
    made.symbol_ = std::move(symbol);
    return made;
  }
  static Tensor reshaped(Tensor tensor, Shape shape) {
    tensor.shape_ = std::move(shape);
    return tensor;
  }
};

// The value of MTLCONV_DEVICE, or null if it is unset or empty.
const char* device_from_environment();

inline Device cpu_device() { return Access::device(cpu::backend()); }

// Gives what `find` makes of the device that was named or, without one, of the default. Only that
// is ever swapped for the CPU.
template <typename Find>
auto on_own_device(const std::optional<Device>& named, Find find) {
  if (named) return find(*named);
  try {
    return find(Device());
  } catch (const NoUsableKernel& error) {
    if (device_from_environment()) throw;
    warn(join(error.what(), "; the CPU runs instead"));
    return find(cpu_device());
  }
}

// Waits for a result, and gives it in host memory, which is its own where the CPU can read that.
HostArray finished(Backend& backend, std::shared_ptr<Buffer> result, Shape shape, DType dtype);

// Layer::run, Model::run and the conversions of the same names, on any encoder for the tensors'
// device. With `scratch`, a model does without its own arena.
void run(Encoder& encoder, const Model& model, const std::vector<Tensor>& inputs,
         const std::vector<Tensor>& outputs, const Tensor* scratch);
void run(Encoder& encoder, const Layer& layer, const Tensor& x, Tensor& out,
         const Tensor* residual);
void to_slices(Encoder& encoder, const Tensor& x, Tensor& slices);
void from_slices(Encoder& encoder, const Tensor& slices, Tensor& x);

}  // namespace mtlconv::detail
