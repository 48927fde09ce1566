// Takes a call's arrays to a model's program: checking them, choosing the device, copying.
#include "api/models/state.h"
#include "api/ops/site.h"
#include "ops/copy.h"

namespace mtlconv {

using namespace detail;

namespace {

using Buffers = std::vector<const Buffer*>;

// The buffers of one call, and whatever must live until it is encoded.
class ModelCall {
 public:
  ModelCall(Encoder& encoder, const Device& device, std::shared_ptr<const Compiled> compiled,
            DType dtype)
      : backend(Access::backend(device)),
        plan(std::move(compiled)),
        encoder_(encoder),
        dtype_(dtype) {}

  void take(const Buffer& input, DType given) {
    if (given == dtype_ || given == DType::uint8) return inputs_.push_back(&input);
    if (!encoder_.may_wait())
      refuse("model", "an input is ", name_of(given), ", but encoding needs the model's ",
             name_of(dtype_));
    inputs_.push_back(&keep(encoder_.allocate(input.bytes / size_of(given) * size_of(dtype_))));
    copy(input, given, *inputs_.back());
  }

  // The host reads a caller's arrays in place, and any other device gets copies.
  void take(const std::vector<ArrayView>& arrays) {
    for (const ArrayView& x : arrays) {
      check_address("model", "an input", x, /*takes_bytes=*/true);
      const Buffer& array = wrap(const_cast<void*>(x.data), x.shape, x.dtype);
      take(backend.is_host ? array : keep(backend.upload(x.data, array.bytes)), x.dtype);
    }
  }

  const Buffer& wrap(void* data, const Shape& shape, DType dtype) {
    return keep(std::make_shared<Buffer>(data, element_count(shape) * size_of(dtype)));
  }

  void check_outputs(const Shapes& shapes, const std::vector<DType>& types) const {
    const auto& wanted = plan->graph->outputs;
    if (shapes.size() != wanted.size())
      refuse("model", "out has ", shapes.size(), " arrays, but there are ", wanted.size(),
             " results");
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (shapes[i] != wanted[i].shape)
        refuse("model", "out has shape ", shapes[i], ", but must have the result's, ",
               wanted[i].shape);
      if (types[i] != dtype_)
        refuse("model", "out has dtype ", name_of(types[i]), ", but must have the result's, ",
               name_of(dtype_));
    }
  }

  std::vector<std::shared_ptr<Buffer>> run() {
    std::vector<std::shared_ptr<Buffer>> results;
    Buffers outputs;
    for (const auto& output : plan->graph->outputs) {
      outputs.push_back(
          results.emplace_back(encoder_.allocate(plan->graph->nodes[output.node].bytes())).get());
    }
    encoder_.encode_all(plan->program, inputs_.data(), outputs.data());
    return results;
  }

  void run(const Buffers& outputs, const Buffer* arena = nullptr) {
    if (!overlaps_an_input(outputs))
      return encoder_.encode_all(plan->program, inputs_.data(), outputs.data(), arena);
    if (!encoder_.may_wait())
      refuse("model", "out overlaps an input, which encoding does not allow");
    const auto results = run();
    for (std::size_t i = 0; i < outputs.size(); ++i) copy(*results[i], dtype_, *outputs[i]);
  }

  // Refuses outputs that overlap one another.
  bool overlaps_an_input(const Buffers& outputs) const {
    bool overlaps = false;
    for (auto output = outputs.begin(); output != outputs.end(); ++output) {
      const auto meets = [&](const Buffer* other) {
        return other->bytes && (*output)->bytes && other->overlaps(**output);
      };
      if (std::any_of(outputs.begin(), output, meets)) refuse("model", "two arrays of out overlap");
      overlaps |= std::any_of(inputs_.begin(), inputs_.end(), meets);
    }
    return overlaps;
  }

  Backend& backend;
  const std::shared_ptr<const Compiled> plan;

 private:
  const Buffer& keep(std::shared_ptr<Buffer> buffer) {
    return *kept_.emplace_back(std::move(buffer));
  }

  void copy(const Buffer& from, DType given, const Buffer& to) {
    if (to.bytes == 0) return;
    const Copy all({std::int64_t(to.bytes / size_of(dtype_))}, given, dtype_);
    const Buffer *const source = &from, *const target = &to;
    encoder_.encode_all(detail::plan(backend, encoder_, all, "model"), &source, &target);
  }

  Encoder& encoder_;
  const DType dtype_;
  Buffers inputs_;
  std::vector<std::shared_ptr<Buffer>> kept_;
};

Device device_of(const ModelState& state, const std::vector<Tensor>& inputs,
                 const std::vector<Tensor>& outputs = {}) {
  std::optional<Device> device = state.options.device;
  for (const auto* tensors : {&inputs, &outputs}) {
    for (const Tensor& tensor : *tensors) {
      Access::buffer(tensor);  // Refuses a traced one.
      if (!device) device = tensor.device();
      if (tensor.device() == *device) continue;
      refuse("model", "a tensor is on device ", tensor.device().name(), ", but ",
             state.options.device ? "the model" : "another", " is on ", device->name(),
             "; devices cannot be mixed");
    }
  }
  return device ? *device : Device();
}

ModelCall call_on(ModelState& state, Encoder& encoder, const Device& device,
                  const std::vector<Tensor>& inputs) {
  return ModelCall(encoder, device, state.compiled(encoder, device, shapes_of(inputs)),
                   state.dtype);
}

ModelCall call_on(ModelState& state, const std::vector<ArrayView>& inputs) {
  std::vector<bool> are_bytes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype == DType::uint8) are_bytes.resize(inputs.size()), are_bytes[i] = true;
  }
  return on_own_device(state.options.device, [&](const Device& device) {
    Backend& backend = Access::backend(device);
    return ModelCall(backend, device, state.compiled(backend, device, shapes_of(inputs), are_bytes),
                     state.dtype);
  });
}

template <typename Result>
Result only(std::vector<Result> results) {
  if (results.size() != 1)
    refuse("model", "it has ", results.size(), " outputs, so call it with a list of inputs");
  return std::move(results[0]);
}

ModelPlan planned(ModelState& state, const Device& device, const Compiled& compiled) {
  if (device.name().rfind("metal", 0) == 0) state.own_arena(device, compiled.arena_bytes);
  return {device.name(), compiled.program.steps().size(), compiled.arena_bytes,
          compiled.live_bytes};
}

}  // namespace

void detail::run(Encoder& encoder, const Model& model, const std::vector<Tensor>& inputs,
                 const std::vector<Tensor>& outputs, const Tensor* scratch) {
  ModelState& state = Access::state(model);
  const Device device = device_of(state, inputs, outputs);
  ModelCall call = call_on(state, encoder, device, inputs);
  Buffers buffers;
  std::vector<DType> types;
  for (const Tensor& output : outputs)
    buffers.push_back(Access::buffer(output).get()), types.push_back(output.dtype());
  call.check_outputs(shapes_of(outputs), types);
  for (const Tensor& input : inputs) call.take(*Access::buffer(input), input.dtype());
  if (encoder.may_wait()) return call.run(buffers);

  const std::size_t bytes = call.plan->arena_bytes;
  if (!scratch) return call.run(buffers, state.own_arena(device, bytes).get());
  const Buffer* const arena = Access::buffer(*scratch).get();
  const auto meets = [&](const Buffer* output) { return output->overlaps(*arena); };
  if (scratch->device() != device || arena->bytes < bytes || call.overlaps_an_input({arena}) ||
      std::any_of(buffers.begin(), buffers.end(), meets)) {
    refuse("model", "scratch must be ", bytes,
           " bytes or more on the tensors' device, apart from them");
  }
  call.run(buffers, arena);
}

Model Model::trace(Function function, const ModelOptions& options, std::vector<Port> inputs,
                   std::vector<Port> outputs) {
  if (!function) refuse("trace", "the function is empty");
  if (!options.outputs.empty()) refuse("trace", "outputs is an option of load only");
  for (auto* ports : {&inputs, &outputs}) {
    for (Port& port : *ports) {
      if (!port.shape) continue;
      for (std::int64_t& size : *port.shape) size = std::max<std::int64_t>(size, -1);
    }
  }
  return Model(std::make_shared<ModelState>(std::move(function), options,
                                            options.dtype.value_or(DType::float32),
                                            std::move(inputs), std::move(outputs)));
}

void Model::label(const Tensor& x, std::string name) {
  if (Trace* trace = trace_of({x})) trace->label = std::move(name);
}

std::vector<Tensor> Model::operator()(const std::vector<Tensor>& inputs) const {
  if (trace_of(inputs)) return state_->trace_within(inputs);
  const Device device = device_of(*state_, inputs);
  ModelCall call = call_on(*state_, Access::backend(device), device, inputs);
  for (const Tensor& input : inputs) call.take(*Access::buffer(input), input.dtype());
  std::vector<Tensor> results;
  for (auto& buffer : call.run()) {
    results.push_back(Access::tensor(
        std::move(buffer), call.plan->graph->outputs[results.size()].shape, dtype(), device));
  }
  return results;
}

void Model::run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) const {
  detail::run(Access::backend(device_of(*state_, inputs, outputs)), *this, inputs, outputs,
              nullptr);
}

std::vector<HostArray> Model::operator()(const std::vector<ArrayView>& inputs) const {
  ModelCall call = call_on(*state_, inputs);
  call.take(inputs);
  auto buffers = call.run();
  call.backend.wait(*buffers[call.plan->last_output]);
  std::vector<HostArray> results;
  for (auto& buffer : buffers) {
    results.push_back(finished(call.backend, std::move(buffer),
                               call.plan->graph->outputs[results.size()].shape, dtype()));
  }
  return results;
}

void Model::run(const std::vector<ArrayView>& inputs,
                const std::vector<MutableArrayView>& outputs) const {
  ModelCall call = call_on(*state_, inputs);
  std::vector<DType> types;
  for (const auto& output : outputs) types.push_back(output.dtype);
  call.check_outputs(shapes_of(outputs), types);
  Buffers arrays;
  for (const auto& output : outputs) {
    check_address("model", "out", output);
    arrays.push_back(&call.wrap(output.data, output.shape, output.dtype));
  }
  call.overlaps_an_input(arrays);
  call.take(inputs);
  if (call.backend.is_host) return call.run(arrays);
  const auto buffers = call.run();
  call.backend.wait(*buffers[call.plan->last_output]);
  for (std::size_t i = 0; i < buffers.size(); ++i)
    call.backend.download(*buffers[i], outputs[i].data);
}

Tensor Model::operator()(const Tensor& x) const { return only((*this)({x})); }
HostArray Model::operator()(const ArrayView& x) const { return only((*this)(std::vector{x})); }

std::vector<Port> Model::inputs() const { return state_->ports(true); }
std::vector<Port> Model::outputs() const { return state_->ports(false); }
const ModelOptions& Model::options() const { return state_->options; }
DType Model::dtype() const { return state_->dtype; }

Shapes Model::output_shapes(const Shapes& shapes) const {
  return shapes_of(state_->graph(state_->complete(shapes))->outputs);
}

ModelPlan Model::plan(const Shapes& shapes, const std::optional<Device>& device) const {
  return on_own_device(device ? device : options().device, [&](const Device& chosen) {
    return planned(*state_, chosen,
                   *state_->compiled(Access::backend(chosen), chosen, state_->complete(shapes)));
  });
}

ModelPlan Model::tune(const Shapes& shapes, const std::optional<Device>& device) const {
  const Device chosen = state_->device_or_default(device);
  return planned(*state_, chosen, *state_->tune(chosen, state_->complete(shapes)));
}

}  // namespace mtlconv
