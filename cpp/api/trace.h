// A graph in the making. A traced Tensor is a node of one, and what is done to it adds others.
#pragma once

#include "api/access.h"
#include "graph/graph.h"

namespace mtlconv::detail {

class Definition;

class Trace : public std::enable_shared_from_this<Trace> {
 public:
  Trace(Device device, Precision given) : precision(given), device_(std::move(device)) {}

  // Gives a node without a name the present label, or else `fallback` and its number.
  Tensor add(Node node, Shape shape, const char* fallback);
  Tensor literal(const ArrayView& array, DType dtype);
  // A traced tensor's node, or a literal of a real one's values.
  int node_of(const Tensor& tensor);
  // The nodes of `graph` on these inputs, and its outputs.
  std::vector<Tensor> splice(const Graph& graph, const std::vector<Tensor>& inputs);
  // After this, its tensors are refused.
  Graph finish(int input_count, const std::vector<Tensor>& outputs);

  std::string label;
  Precision precision;  // What the model asks of every convolution.

 private:
  const Device device_;
  std::mutex mutex_;  // A function may hand its tensors to other threads.
  Graph graph_;
  bool is_finished_ = false;
};

struct Symbol {
  std::shared_ptr<Trace> trace;
  int node;
};

// That of any traced one among them, or null.
Trace* trace_of(const std::vector<Tensor>& tensors);

// `strict` wins, and then `fast`.
Precision combined(Precision a, Precision b);
// Combines a convolution's own with this.
void ask_precision(Node& node, Precision precision);

// A tensor's values in host memory. It waits.
HostArray on_host(const Tensor& tensor);

// Layer::operator(), where x or the residual is traced.
Tensor traced_layer(const std::shared_ptr<const Definition>& layer, const Tensor& x,
                    const Tensor* residual);

}  // namespace mtlconv::detail
