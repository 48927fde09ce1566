// A model's graphs and programs, made as calls need them and remembered.
#pragma once

#include <list>

#include "api/access.h"
#include "graph/compile.h"

namespace mtlconv::detail {

using Shapes = Model::Shapes;
using SharedGraph = std::shared_ptr<const Graph>;

class ModelState {
 public:
  // Without a function, it has only the graphs that are stored.
  ModelState(Model::Function traced, ModelOptions given, DType type, std::vector<Port> input_ports,
             std::vector<Port> output_ports, std::vector<Graph> stored = {});

  Device device_or_default(const std::optional<Device>& device) const {
    return device ? *device : options.device ? *options.device : Device();
  }
  // Fills in shapes that the model fixes, and refuses any that it does not take.
  Shapes complete(Shapes shapes) const;
  SharedGraph graph(const Shapes& shapes);
  std::vector<SharedGraph> graphs() const;
  std::vector<Port> ports(bool of_inputs) const;
  // Adds its work to the trace that `inputs` are in.
  std::vector<Tensor> trace_within(const std::vector<Tensor>& inputs);

  // `are_bytes` is empty unless some input is.
  std::shared_ptr<const Compiled> compiled(Encoder& encoder, const Device& device,
                                           const Shapes& shapes,
                                           const std::vector<bool>& are_bytes = {});
  std::shared_ptr<const Compiled> tune(const Device& device, const Shapes& shapes);
  // For work on an application's encoder, which cannot borrow from the pool. It only ever grows.
  std::shared_ptr<Buffer> own_arena(const Device& device, std::size_t bytes);

  const ModelOptions options;
  const DType dtype;

 private:
  struct Entry {
    Shapes shapes;
    SharedGraph graph;
    const Backend* backend = nullptr;  // Of one of `devices_`, once it is compiled.
    std::shared_ptr<const Compiled> compiled = {};
    std::vector<bool> are_bytes = {};
  };
  struct OnDevice {
    Device device;
    Tunings tunings = {};
    std::shared_ptr<Buffer> arena = {};
  };

  void check(const Shapes& shapes) const;
  Graph trace(const Shapes& shapes) const;
  std::shared_ptr<const Compiled> compile(Encoder& encoder, const Device& device,
                                          const Shapes& shapes, const std::vector<bool>& are_bytes);
  void remember(Entry entry);
  OnDevice& on(const Device& device);

  const Model::Function function_;
  const std::vector<Port> inputs_, outputs_;
  Weights weights_;
  std::vector<SharedGraph> stored_;
  // Tracing and compiling happen without it. Threads that race do the same work twice.
  std::mutex& mutex_ = fork_safe_mutex();
  std::vector<OnDevice> devices_;
  std::list<Entry> entries_;  // The most recently used first.
};

template <typename Array>
Shapes shapes_of(const std::vector<Array>& arrays) {
  Shapes shapes;
  for (const Array& array : arrays) {
    if constexpr (std::is_same_v<Array, Tensor>) {
      shapes.push_back(array.shape());
    } else {
      shapes.push_back(array.shape);
    }
  }
  return shapes;
}

}  // namespace mtlconv::detail
