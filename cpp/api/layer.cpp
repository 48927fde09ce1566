// Takes a call's arrays to a route: choosing the device, converting types and layouts, copying.
#include <mtlconv/layer.h>

#include "api/device.h"
#include "api/routes.h"
#include "base/report.h"
#include "base/shapes.h"

namespace mtlconv {

class detail::LayerState {
 public:
  LayerState(Op op, const ArrayView& weights, const std::optional<ArrayView>& bias, Options options)
      : definition(op, weights, bias, std::move(options)), routes(definition) {}
  const Definition definition;
  Routes routes;
};

namespace {

using namespace detail;
using Order = Conversion::Order;

struct Operand {
  const Buffer* buffer = nullptr;
  DType dtype = DType::float32;
};

std::size_t bytes_of(const Shape& shape, DType dtype) {
  return element_count(shape) * size_of(dtype);
}

// The pass that takes an array in the caller's layout and type to the kernels', if it needs one.
std::optional<Conversion> inbound(const Route& route, Layout layout, std::int64_t pixels,
                                  std::int64_t channels, DType given) {
  const Convolution& conv = route.conv;
  if (layout == Layout::nchw && pixels > 1 && channels > 1) {
    return {{conv.batch, pixels, channels, Order::nchw, Order::nhwc, given, conv.dtype}};
  }
  if (given == conv.dtype) return {};
  return {{1, 1, conv.batch * pixels * channels, Order::nhwc, Order::nhwc, given, conv.dtype}};
}

void execute(const Definition& layer, const Route& route, Operand x, Operand residual, Buffer& y) {
  if (y.bytes == 0) return;
  Backend& backend = Access::backend(route.device);
  const Convolution& conv = route.conv;
  const DType dtype = conv.dtype;
  const auto overlaps_input = [&] {
    return y.overlaps(*x.buffer) || (residual.buffer && y.overlaps(*residual.buffer));
  };
  if (overlaps_input() && backend.encodes_externally()) {
    refuse(name_of(layer.op), "out overlaps an input, which encoding does not allow");
  }

  const auto bring = [&](Operand& operand, std::int64_t pixels, std::int64_t channels) {
    std::shared_ptr<Buffer> converted;
    if (!operand.buffer) return converted;
    if (const auto pass = inbound(route, layer.options.layout, pixels, channels, operand.dtype)) {
      converted = backend.allocate(conv.batch * pixels * channels * size_of(dtype));
      backend.convert(*pass, *operand.buffer, *converted);
      operand.buffer = converted.get();
    }
    return converted;
  };
  const std::int64_t pixels = std::int64_t{conv.out_height} * conv.out_width;
  const std::int64_t channels = conv.filter.out_channels;
  const auto converted_x =
      bring(x, std::int64_t{conv.in_height} * conv.in_width, conv.filter.in_channels);
  const auto converted_residual = bring(residual, pixels, channels);

  auto outbound = inbound(route, layer.options.layout, pixels, channels, dtype);
  if (outbound) {
    std::swap(outbound->from, outbound->to);
  } else if (overlaps_input()) {
    outbound = {1, 1, conv.batch * pixels * channels, Order::nhwc, Order::nhwc, dtype, dtype};
  } else {
    return route.executable->run(*x.buffer, residual.buffer, y);
  }
  const auto result = backend.allocate(y.bytes);
  route.executable->run(*x.buffer, residual.buffer, *result);
  backend.convert(*outbound, *result, y);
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

std::shared_ptr<const Route> route_for(LayerState& state, const Tensor& x, const Tensor* residual) {
  const Definition& layer = state.definition;
  if (layer.options.device) check_device(layer, "x", x, "the layer", *layer.options.device);
  if (residual) check_device(layer, "residual", *residual, "x", x.device());
  auto route = state.routes.find(x.device(), x.shape(), layer.options.dtype.value_or(x.dtype()));
  if (residual) check_result_shape(layer, *route, "residual", residual->shape());
  return route;
}

// Only a device that nobody named is ever swapped for the CPU.
std::shared_ptr<const Route> route_for(LayerState& state, const Shape& input, DType dtype) {
  const std::optional<Device>& named = state.definition.options.device;
  if (named) return state.routes.find(*named, input, dtype);
  try {
    return state.routes.find(Device(), input, dtype);
  } catch (const NoUsableKernel& error) {
    if (device_from_environment()) throw;
    warn(join(error.what(), "; the CPU runs instead"));
    return state.routes.find(cpu_device(), input, dtype);
  }
}

std::shared_ptr<const Route> route_for(LayerState& state, const ArrayView& x,
                                       const ArrayView* residual) {
  const Definition& layer = state.definition;
  auto route = route_for(state, x.shape, layer.options.dtype.value_or(x.dtype));
  check_address(name_of(layer.op), "x", x);
  if (residual) {
    check_result_shape(layer, *route, "residual", residual->shape);
    check_address(name_of(layer.op), "residual", *residual);
  }
  return route;
}

Operand operand(const Tensor* tensor) {
  return tensor ? Operand{Access::buffer(*tensor).get(), tensor->dtype()} : Operand{};
}

// A caller's array where the device can read it: in place on the CPU, else as a copy.
class HostOperand {
 public:
  HostOperand(Backend& backend, const ArrayView* array)
      : in_place_(array ? const_cast<void*>(array->data) : nullptr,
                  array ? bytes_of(array->shape, array->dtype) : 0) {
    if (!array) return;
    if (&backend != cpu::backend().get()) copy_ = backend.upload(array->data, in_place_.bytes);
    operand = {copy_ ? copy_.get() : &in_place_, array->dtype};
  }
  Operand operand;

 private:
  Buffer in_place_;
  std::shared_ptr<Buffer> copy_;
};

void execute(const Definition& layer, const Route& route, const ArrayView& x,
             const ArrayView* residual, Buffer& y) {
  Backend& backend = Access::backend(route.device);
  execute(layer, route, HostOperand(backend, &x).operand, HostOperand(backend, residual).operand,
          y);
}

DType dtype_or_default(const Options& options, std::optional<DType> dtype) {
  return dtype.value_or(options.dtype.value_or(DType::float32));
}

Device device_or_default(const Options& options, const std::optional<Device>& device) {
  return device ? *device : options.device ? *options.device : Device();
}

Plan plan_of(const Route& route) {
  const Candidate& chosen = route.candidate;
  return {std::string(chosen.kernel),
          route.device.name(),
          chosen.threads,
          chosen.splits,
          route.tuned,
          chosen.seconds};
}

}  // namespace

Layer::Layer(Op op, const ArrayView& weights, const std::optional<ArrayView>& bias, Options options)
    : state_(std::make_shared<LayerState>(op, weights, bias, std::move(options))) {}

void Layer::check(Op op, const Shape& weights, const std::optional<Shape>& bias,
                  const Options& options, const std::optional<Shape>& input) {
  Definition::check(op, weights, options, {bias ? &*bias : nullptr, input ? &*input : nullptr});
}

Tensor Layer::operator()(const Tensor& x, const Tensor* residual) const {
  const auto route = route_for(*state_, x, residual);
  const DType dtype = route->conv.dtype;
  auto y = Access::backend(route->device).allocate(bytes_of(route->output, dtype));
  execute(state_->definition, *route, operand(&x), operand(residual), *y);
  return Access::tensor(std::move(y), route->output, dtype, route->device);
}

void Layer::run(const Tensor& x, Tensor& out, const Tensor* residual) const {
  const Definition& layer = state_->definition;
  check_device(layer, "out", out, "x", x.device());
  const auto route = route_for(*state_, x, residual);
  check_out(layer, *route, out.shape(), out.dtype());
  execute(layer, *route, operand(&x), operand(residual), *Access::buffer(out));
}

HostArray Layer::operator()(const ArrayView& x, const ArrayView* residual) const {
  const auto route = route_for(*state_, x, residual);
  Backend& backend = Access::backend(route->device);
  auto y = backend.allocate(bytes_of(route->output, route->conv.dtype));
  execute(state_->definition, *route, x, residual, *y);
  if (y->host) {
    backend.wait(*y);
  } else {
    auto on_host = cpu::backend()->allocate(y->bytes);
    backend.download(*y, on_host->host);
    y = std::move(on_host);
  }
  return {std::shared_ptr<void>(y, y->host), route->output, route->conv.dtype};
}

void Layer::run(const ArrayView& x, const MutableArrayView& out, const ArrayView* residual) const {
  const Definition& layer = state_->definition;
  const auto route = route_for(*state_, x, residual);
  check_out(layer, *route, out.shape, out.dtype);
  check_address(name_of(layer.op), "out", out);
  Backend& backend = Access::backend(route->device);
  Buffer in_place(out.data, bytes_of(out.shape, out.dtype));
  if (&backend == cpu::backend().get()) return execute(layer, *route, x, residual, in_place);
  const auto y = backend.allocate(in_place.bytes);
  execute(layer, *route, x, residual, *y);
  backend.download(*y, out.data);
}

Shape Layer::output_shape(const Shape& input) const {
  const Definition& layer = state_->definition;
  return layer.output_shape(layer.conv(input, DType::float32), input.size());
}

std::vector<std::string> Layer::kernels(const Shape& input, std::optional<DType> dtype,
                                        const std::optional<Device>& device) const {
  return state_->routes.kernels(device_or_default(options(), device), input,
                                dtype_or_default(options(), dtype));
}

Plan Layer::plan(const Shape& input, std::optional<DType> dtype,
                 const std::optional<Device>& device) const {
  const DType type = dtype_or_default(options(), dtype);
  return plan_of(
      *(device ? state_->routes.find(*device, input, type) : route_for(*state_, input, type)));
}

Plan Layer::tune(const Shape& input, std::optional<DType> dtype,
                 const std::optional<Device>& device) const {
  return plan_of(*state_->routes.tune(device_or_default(options(), device), input,
                                      dtype_or_default(options(), dtype)));
}

Op Layer::op() const { return state_->definition.op; }
const Options& Layer::options() const { return state_->definition.options; }
const Shape& Layer::weights_shape() const { return state_->definition.weights_shape; }
std::vector<float> Layer::weights() const { return state_->definition.given_weights(); }
std::vector<float> Layer::bias() const { return state_->definition.given_bias(); }

}  // namespace mtlconv
