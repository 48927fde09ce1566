// Takes a call's arrays to a route: checking them, choosing the device, copying.
#include <mtlconv/layer.h>

#include "api/layer_state.h"
#include "api/trace.h"
#include "runtime/planner.h"

namespace mtlconv {

namespace {

using namespace detail;

std::size_t bytes_of(const Shape& shape, DType dtype) {
  return element_count(shape) * size_of(dtype);
}

template <typename Array, typename Type>
Call call_of(const Definition& layer, const Array& x, const Array* residual, Type type) {
  const DType given = std::invoke(type, x);
  return {layer.options.dtype.value_or(given), given,
          residual ? std::optional(std::invoke(type, *residual)) : std::nullopt};
}

void execute(Encoder& encoder, LayerState& state, const Route& route, const Buffer& x,
             const Buffer* residual, Buffer& y) {
  if (y.bytes == 0) return;
  if (!y.overlaps(x) && !(residual && y.overlaps(*residual))) {
    return encoder.encode(route.program, {&x, residual}, y);
  }
  if (!encoder.may_wait()) {
    refuse(name_of(state.definition.op), "out overlaps an input, which encoding does not allow");
  }
  Call call = route.call;
  call.overlaps = true;
  encoder.encode(state.routes.find(encoder, route.device, route.input, call)->program,
                 {&x, residual}, y);
}

void check_result_shape(const Definition& layer, const Route& route, const char* argument,
                        const Shape& shape) {
  if (shape == route.output) return;
  refuse(name_of(layer.op), argument, " has shape ", shape, ", but must have the result's, ",
         route.output);
}

void check_out(const Definition& layer, const Route& route, const Shape& shape, DType dtype) {
  check_result_shape(layer, route, "out", shape);
  if (dtype == route.conv.dtype) return;
  refuse(name_of(layer.op), "out has dtype ", name_of(dtype), ", but must have the result's, ",
         name_of(route.conv.dtype));
}

void check_device(const Definition& layer, const char* argument, const Tensor& tensor,
                  const char* other, const Device& device) {
  if (tensor.device() == device) return;
  refuse(name_of(layer.op), argument, " is on device ", tensor.device().name(), ", but ", other,
         " is on ", device.name(), "; devices cannot be mixed");
}

std::shared_ptr<const Route> route_for(Encoder& encoder, LayerState& state, const Tensor& x,
                                       const Tensor* residual) {
  const Definition& layer = state.definition;
  if (layer.options.device) check_device(layer, "x", x, "the layer", *layer.options.device);
  if (residual) check_device(layer, "residual", *residual, "x", x.device());
  auto route = state.routes.find(encoder, x.device(), x.shape(),
                                 call_of(layer, x, residual, &Tensor::dtype));
  if (residual) check_result_shape(layer, *route, "residual", residual->shape());
  return route;
}

std::shared_ptr<const Route> route_for(LayerState& state, const ArrayView& x,
                                       const ArrayView* residual) {
  const Definition& layer = state.definition;
  auto route = on_own_device(layer.options.device, [&](const Device& device) {
    return state.routes.find(Access::backend(device), device, x.shape,
                             call_of(layer, x, residual, &ArrayView::dtype));
  });
  check_address(name_of(layer.op), "x", x);
  if (residual) {
    check_result_shape(layer, *route, "residual", residual->shape);
    check_address(name_of(layer.op), "residual", *residual);
  }
  return route;
}

const Buffer* buffer_of(const Tensor* tensor) {
  return tensor ? Access::buffer(*tensor).get() : nullptr;
}

// The host reads a caller's arrays in place, and any other device gets copies.
void execute(LayerState& state, const Route& route, const ArrayView& x, const ArrayView* residual,
             Buffer& y) {
  Backend& backend = Access::backend(route.device);
  const auto wrap = [](const ArrayView& array) {
    return Buffer(const_cast<void*>(array.data), bytes_of(array.shape, array.dtype));
  };
  const Buffer input = wrap(x), addend = residual ? wrap(*residual) : input;
  if (backend.is_host)
    return execute(backend, state, route, input, residual ? &addend : nullptr, y);
  const auto copy = residual ? backend.upload(addend.host, addend.bytes) : nullptr;
  execute(backend, state, route, *backend.upload(input.host, input.bytes), copy.get(), y);
}

DType dtype_or_default(const Options& options, std::optional<DType> dtype) {
  return dtype.value_or(options.dtype.value_or(DType::float32));
}

Device device_or_default(const Options& options, const std::optional<Device>& device) {
  return device ? *device : options.device ? *options.device : Device();
}

Plan plan_of(const Choice& choice, const Device& device, bool tuned) {
  return {choice.kernel->name, device.name(), choice.threads, choice.splits, tuned, choice.seconds};
}

Plan plan_of(const Route& route) { return plan_of(route.choice, route.device, route.tuned); }

}  // namespace

void detail::run(Encoder& encoder, const Layer& layer, const Tensor& x, Tensor& out,
                 const Tensor* residual) {
  LayerState& state = Access::state(layer);
  Access::buffer(x);  // Refuses a traced one before its device is questioned.
  check_device(state.definition, "out", out, "x", x.device());
  const auto route = route_for(encoder, state, x, residual);
  check_out(state.definition, *route, out.shape(), out.dtype());
  execute(encoder, state, *route, *buffer_of(&x), buffer_of(residual), *Access::buffer(out));
}

Layer::Layer(Op op, const ArrayView& weights, const std::optional<ArrayView>& bias, Options options)
    : state_(std::make_shared<LayerState>(op, weights, bias, std::move(options))) {}

void Layer::check(Op op, const Shape& weights, const std::optional<Shape>& bias,
                  const Options& options, const std::optional<Shape>& input) {
  Definition::check(op, weights, options, {bias ? &*bias : nullptr, input ? &*input : nullptr});
}

Tensor Layer::operator()(const Tensor& x, const Tensor* residual) const {
  if (x.is_traced() || (residual && residual->is_traced())) {
    return traced_layer({state_, &state_->definition}, x, residual);
  }
  Backend& backend = Access::backend(x.device());
  const auto route = route_for(backend, *state_, x, residual);
  auto y = backend.allocate(bytes_of(route->output, route->conv.dtype));
  execute(backend, *state_, *route, *buffer_of(&x), buffer_of(residual), *y);
  return Access::tensor(std::move(y), route->output, route->conv.dtype, route->device);
}

void Layer::run(const Tensor& x, Tensor& out, const Tensor* residual) const {
  detail::run(Access::backend(x.device()), *this, x, out, residual);
}

HostArray Layer::operator()(const ArrayView& x, const ArrayView* residual) const {
  const auto route = route_for(*state_, x, residual);
  Backend& backend = Access::backend(route->device);
  auto y = backend.allocate(bytes_of(route->output, route->conv.dtype));
  execute(*state_, *route, x, residual, *y);
  return finished(backend, std::move(y), route->output, route->conv.dtype);
}

void Layer::run(const ArrayView& x, const MutableArrayView& out, const ArrayView* residual) const {
  const Definition& layer = state_->definition;
  const auto route = route_for(*state_, x, residual);
  check_out(layer, *route, out.shape, out.dtype);
  check_address(name_of(layer.op), "out", out);
  Backend& backend = Access::backend(route->device);
  Buffer in_place(out.data, bytes_of(out.shape, out.dtype));
  if (backend.is_host) return execute(*state_, *route, x, residual, in_place);
  const auto y = backend.allocate(in_place.bytes);
  execute(*state_, *route, x, residual, *y);
  backend.download(*y, out.data);
}

Shape Layer::output_shape(const Shape& input) const {
  const Definition& layer = state_->definition;
  return layer.output_shape(layer.convolution(input, DType::float32), input.size());
}

std::vector<std::string> Layer::kernels(const Shape& input, std::optional<DType> dtype,
                                        const std::optional<Device>& device) const {
  return state_->routes.kernels(device_or_default(options(), device), input,
                                dtype_or_default(options(), dtype));
}

Plan Layer::plan(const Shape& input, std::optional<DType> dtype,
                 const std::optional<Device>& device) const {
  const auto on = [&](const Device& chosen) {
    return state_->routes.plan(chosen, input, dtype_or_default(options(), dtype));
  };
  return plan_of(*(device ? on(*device) : on_own_device(options().device, on)));
}

Plan Layer::tune(const Shape& input, std::optional<DType> dtype,
                 const std::optional<Device>& device) const {
  return plan_of(*state_->routes.tune(device_or_default(options(), device), input,
                                      dtype_or_default(options(), dtype)));
}

std::vector<Plan> Layer::survey(const Shape& input, double seconds, std::optional<DType> dtype,
                                const std::optional<Device>& device) const {
  if (!(seconds >= 0)) refuse(name_of(op()), "seconds=", seconds, " must be at least 0");
  const Device chosen = device_or_default(options(), device);
  std::vector<Plan> plans;
  for (const Choice& choice :
       state_->routes.survey(chosen, input, dtype_or_default(options(), dtype), seconds)) {
    plans.push_back(plan_of(choice, chosen, true));
  }
  return plans;
}

Op Layer::op() const { return state_->definition.op; }
const Options& Layer::options() const { return state_->definition.options; }
const Shape& Layer::weights_shape() const { return state_->definition.weights_shape; }
std::vector<float> Layer::weights() const { return state_->definition.given_weights(); }
std::vector<float> Layer::bias() const { return state_->definition.given_bias(); }

}  // namespace mtlconv
