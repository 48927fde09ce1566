#include "api/trace.h"

#include "api/definition.h"
#include "api/ops/site.h"

namespace mtlconv::detail {

Tensor Trace::add(Node node, Shape shape, const char* fallback) {
  const DType dtype = node.result.dtype;
  const std::lock_guard lock(mutex_);
  if (is_finished_) refuse("trace", "a traced tensor was kept after its function had returned");
  if (node.op && node.name.empty()) {
    node.name = label.empty() ? fallback + (" " + std::to_string(graph_.nodes.size())) : label;
  }
  ask_precision(node, precision);
  const Symbol symbol = {shared_from_this(), graph_.add(std::move(node))};
  return Access::traced(std::make_shared<Symbol>(symbol), std::move(shape), dtype, device_);
}

Tensor Trace::literal(const ArrayView& array, DType dtype) {
  return add(Node::literal({array.shape, dtype}, to_floats(array)), array.shape, "");
}

int Trace::node_of(const Tensor& tensor) {
  const Symbol* symbol = Access::symbol(tensor);
  if (!symbol) return node_of(literal(on_host(tensor).view(), tensor.dtype()));
  if (symbol->trace.get() != this) refuse("trace", "a tensor belongs to another trace");
  return symbol->node;
}

std::vector<Tensor> Trace::splice(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> values = inputs, outputs;
  for (std::size_t id = inputs.size(); id < graph.nodes.size(); ++id) {
    Node node = graph.nodes[id];
    for (int& source : node.inputs) source = node_of(values[source]);
    values.push_back(add(node, node.result.shape, "layer"));
  }
  for (const auto& [node, shape] : graph.outputs)
    outputs.push_back(Access::reshaped(values[node], shape));
  return outputs;
}

Graph Trace::finish(int input_count, const std::vector<Tensor>& outputs) {
  for (const Tensor& output : outputs) graph_.outputs.push_back({node_of(output), output.shape()});
  const std::lock_guard lock(mutex_);
  is_finished_ = true, graph_.input_count = input_count;
  return std::move(graph_);
}

Trace* trace_of(const std::vector<Tensor>& tensors) {
  const auto traced = std::find_if(tensors.begin(), tensors.end(), std::mem_fn(&Tensor::is_traced));
  return traced == tensors.end() ? nullptr : Access::symbol(*traced)->trace.get();
}

Precision combined(Precision a, Precision b) {
  return a == Precision::standard || b == Precision::strict ? b : a;
}

void ask_precision(Node& node, Precision precision) {
  if (const auto* conv = node.as<Convolution>()) {
    Convolution asked = *conv;
    asked.filter.precision = combined(conv->filter.precision, precision);
    node.op = asked.clone();
  }
}

HostArray on_host(const Tensor& tensor) {
  return finished(Access::backend(tensor.device()), Access::buffer(tensor), tensor.shape(),
                  tensor.dtype());
}

Tensor traced_layer(const std::shared_ptr<const Definition>& layer, const Tensor& x,
                    const Tensor* residual) {
  const char* name = name_of(layer->op);
  // The weights stay float32 until the passes have folded what they can into them.
  Convolution conv = layer->convolution(x.shape(), DType::float32);
  Constants repeated;
  const Constants& own = layer->weights(conv, repeated);
  const auto weights = &own == &repeated ? std::make_shared<Constants>(std::move(repeated))
                                         : SharedConstants(layer, &own);
  const Shape shape = layer->output_shape(conv, x.shape().size());
  if (residual && residual->shape() != shape) {
    refuse(name, "residual has shape ", residual->shape(), ", but must have the result's, ", shape);
  }
  conv.dtype = layer->options.dtype.value_or(x.dtype()), conv.has_residual = residual;

  const Site site(name, {x, residual ? *residual : x}, conv.dtype);
  const bool is_planar = layer->options.layout == Layout::nchw;
  const int axes = rank_of(layer->op);
  const auto whole = [&](const Images& a, Layout layout) {
    return detail::shape_of(a, axes + 2, layout, axes);
  };
  // These move the axis of channels.
  Shape to_last(axes + 2), to_first(axes + 2);
  for (int axis = 1; axis < axes + 2; ++axis)
    to_first[to_last[axis] = axis % (axes + 1) + 1] = axis;
  const auto bring = [&](const Tensor& given, const Images& images) {
    const Tensor input = site.tensor(given);
    return is_planar ? ops::permute_dims(ops::reshape(input, whole(images, Layout::nchw)), to_last)
                     : input;
  };
  std::vector<Tensor> inputs = {bring(x, conv.x_images())};
  if (residual) inputs.push_back(bring(*residual, conv.y_images()));
  const Tensor y =
      site.apply(conv.flattened(), inputs, whole(conv.y_images(), Layout::nhwc), weights);
  return ops::reshape(is_planar ? ops::permute_dims(y, to_first) : y, shape);
}

}  // namespace mtlconv::detail
