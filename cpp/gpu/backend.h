// The back end of every GPU: the kernel families, on any driver's queue.
#pragma once

#include "gpu/cost.h"
#include "gpu/queue.h"

namespace mtlconv::gpu {

class GpuBackend final : public Queue {
 public:
  GpuBackend(std::string device_name, std::unique_ptr<Driver> driver);

  // Makes a Shader of that class, and keeps it if the device can run it.
  template <typename Family, typename... Settings>
  void add(Settings... settings) {
    auto kernel = std::make_unique<Family>(settings...);
    kernel->backend = this;
    if (!kernel->is_built(limits())) {
      left_out.insert(kernel->name);
    } else if (kernel->suits(limits())) {
      kernels.push_back(std::move(kernel));
    }
  }

  // One for each type of input and each of output.
  template <typename Family, typename... Settings>
  void add_for_type_pairs(Settings... settings) {
    for (const DType from : {DType::float32, DType::float16}) {
      for (const DType to : {DType::float32, DType::float16}) add<Family>(from, to, settings...);
    }
  }

  Machine machine;
};

}  // namespace mtlconv::gpu
