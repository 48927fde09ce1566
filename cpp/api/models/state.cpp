#include "api/models/state.h"

#include "api/ops/site.h"
#include "gpu/queue.h"
#include "graph/passes/passes.h"

namespace mtlconv::detail {
namespace {

constexpr std::size_t kMostCompiled = 32;

bool fits(const Shape& shape, const Shape& wanted) {
  return std::equal(shape.begin(), shape.end(), wanted.begin(), wanted.end(),
                    [](auto size, auto fixed) { return fixed < 0 || size == fixed; });
}

bool is_fixed(const Port& port) {
  return port.shape &&
         std::all_of(port.shape->begin(), port.shape->end(), [](auto size) { return size >= 0; });
}

// As Python prints it, with None for a free size.
std::string text_of(const Shape& wanted) {
  std::string text = join(wanted);
  for (std::size_t at; (at = text.find("-1")) != text.npos;) text.replace(at, 2, "None");
  return text;
}

const char* advice(const Shape& given, const Shape& wanted) {
  const Shape s = with_rank(given, wanted.size());
  if (given.size() + 1 == wanted.size() && fits(s, wanted)) return "; it lacks the batch axis";
  if (s.size() != 4 || wanted.size() != 4 || given.size() < 3) return "";
  if (fits({s[0], s[3], s[1], s[2]}, wanted))
    return "; it looks like NHWC, and the model's is NCHW";
  return fits({s[0], s[2], s[3], s[1]}, wanted) ? "; it looks like NCHW, and the model's is NHWC"
                                                : "";
}

}  // namespace

ModelState::ModelState(Model::Function traced, ModelOptions given, DType type,
                       std::vector<Port> input_ports, std::vector<Port> output_ports,
                       std::vector<Graph> stored)
    : options(std::move(given)),
      dtype(type),
      function_(std::move(traced)),
      inputs_(std::move(input_ports)),
      outputs_(std::move(output_ports)) {
  check_floating("model", dtype);
  for (Graph& graph : stored) {
    weights_.adopt(graph);
    stored_.push_back(std::make_shared<const Graph>(std::move(graph)));
  }
}

void ModelState::check(const Shapes& shapes) const {
  const std::vector<Port> wanted = function_ ? inputs_ : ports(true);
  if (shapes.size() != wanted.size() && !(function_ && wanted.empty())) {
    std::string names;
    for (const Port& port : wanted)
      names += (names.empty() ? ": '" : ", '") + printable(port.name) + "'";
    refuse("model", "it was given ", shapes.size(), " inputs, but takes ", wanted.size(), names);
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    check_countable("model", "an input", shapes[i]);
    if (i >= wanted.size() || !wanted[i].shape || fits(shapes[i], *wanted[i].shape)) continue;
    refuse("model", "input '", printable(wanted[i].name), "' has shape ", shapes[i],
           ", but must be ", text_of(*wanted[i].shape), advice(shapes[i], *wanted[i].shape));
  }
}

Shapes ModelState::complete(Shapes shapes) const {
  if (!shapes.empty()) return shapes;
  for (const Port& port : ports(true)) {
    if (!is_fixed(port)) {
      refuse("model", "give a shape for each input, since that of '", printable(port.name), "' is ",
             port.shape ? text_of(*port.shape) : "free");
    }
    shapes.push_back(*port.shape);
  }
  return shapes;
}

Graph ModelState::trace(const Shapes& shapes) const {
  const auto trace =
      std::make_shared<Trace>(options.device.value_or(cpu_device()), options.precision);
  std::vector<Tensor> inputs;
  for (const Shape& shape : shapes)
    inputs.push_back(trace->add(Node(Operand{shape, dtype}), shape, ""));
  std::vector<Tensor> results = function_(inputs);
  if (results.empty()) refuse("trace", "the function gave no result");
  if (!outputs_.empty() && results.size() != outputs_.size()) {
    refuse("trace", "the function gave ", results.size(), " results for ", outputs_.size(),
           " outputs");
  }
  for (Tensor& result : results) {
    result = result.is_traced() ? Site("result", {result}, dtype).tensor(result)
                                : trace->literal(on_host(result).view(), dtype);
  }
  Graph graph = trace->finish(int(inputs.size()), results);
  optimize(graph);
  graph.validate();
  return graph;
}

std::vector<Tensor> ModelState::trace_within(const std::vector<Tensor>& given) {
  check(shapes_of(given));
  Trace& trace = *trace_of(given);
  // Unless it was given a type, it takes that of the model around it.
  const Site site("model", {given.begin(), given.end()},
                  dtype == DType::float32 ? options.dtype : std::optional(dtype));
  std::vector<Tensor> inputs;
  for (const Tensor& input : given) inputs.push_back(site.tensor(input));
  const auto restore = [&trace, label = trace.label, precision = trace.precision](void*) {
    trace.label = label, trace.precision = precision;
  };
  const std::shared_ptr<void> at_end(nullptr, restore);
  trace.precision = combined(trace.precision, options.precision);
  if (function_) return function_(inputs);
  Graph own = *graph(shapes_of(given));
  if (site.dtype != dtype) own.retype(site.dtype);
  return trace.splice(own, inputs);
}

SharedGraph ModelState::graph(const Shapes& shapes) {
  std::string known;
  for (const SharedGraph& each : stored_) {
    if (each->input_shapes() == shapes) return each;
    known += known.empty() ? "" : " or";
    for (const Shape& shape : each->input_shapes()) known += join(' ', shape);
  }
  {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.shapes == shapes) return entry.graph;
    }
  }
  check(shapes);
  if (!function_) refuse("model", "it was stored only for inputs of shape", known);
  Graph traced = trace(shapes);
  weights_.adopt(traced);
  const auto made = std::make_shared<const Graph>(std::move(traced));
  remember({shapes, made});
  return made;
}

std::vector<SharedGraph> ModelState::graphs() const {
  std::vector<SharedGraph> all = stored_;
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) add_once(all, entry.graph);
  return all;
}

std::vector<Port> ModelState::ports(bool of_inputs) const {
  std::vector<Port> all = of_inputs ? inputs_ : outputs_;
  const std::vector<Port> declared = all;
  // A function's other shapes may differ from those seen so far in any size.
  const bool is_settled =
      !function_ || (!inputs_.empty() && std::all_of(inputs_.begin(), inputs_.end(), is_fixed));
  for (const SharedGraph& graph : graphs()) {
    const Shapes shapes = of_inputs ? graph->input_shapes() : shapes_of(graph->outputs);
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (i == all.size()) all.push_back({join(of_inputs ? "input" : "output", i)});
      if (i < declared.size() && declared[i].shape) continue;
      std::optional<Shape>& shape = all[i].shape;
      if (!shape || shape->size() != shapes[i].size()) shape = shapes[i];
      for (std::size_t axis = 0; axis < shape->size(); ++axis) {
        if (!is_settled || (*shape)[axis] != shapes[i][axis]) (*shape)[axis] = -1;
      }
    }
  }
  return all;
}

// A new plan for floats, such as a tuned one, also outdates those for bytes.
void ModelState::remember(Entry entry) {
  std::list<Entry> dropped;  // Freed once the lock is.
  const std::lock_guard lock(mutex_);
  for (auto at = entries_.begin(); at != entries_.end();) {
    const auto other = at++;
    if (other->shapes == entry.shapes &&
        (!other->backend || (other->backend == entry.backend &&
                             (entry.are_bytes.empty() || other->are_bytes == entry.are_bytes)))) {
      dropped.splice(dropped.end(), entries_, other);
    }
  }
  entries_.push_front(std::move(entry));
  if (entries_.size() > kMostCompiled) dropped.splice(dropped.end(), entries_, --entries_.end());
}

ModelState::OnDevice& ModelState::on(const Device& device) {
  for (OnDevice& each : devices_) {
    if (each.device == device) return each;
  }
  return devices_.emplace_back(OnDevice{device});
}

std::shared_ptr<const Compiled> ModelState::compile(Encoder& encoder, const Device& device,
                                                    const Shapes& shapes,
                                                    const std::vector<bool>& are_bytes) {
  const SharedGraph own = graph(shapes);
  std::unique_lock lock(mutex_);
  const Tunings tunings = on(device).tunings;
  lock.unlock();
  const auto made = std::make_shared<const Compiled>(
      detail::compile(Access::backend(device), encoder, *own, weights_, tunings, are_bytes));
  remember({shapes, own, &Access::backend(device), made, are_bytes});
  return made;
}

std::shared_ptr<const Compiled> ModelState::compiled(Encoder& encoder, const Device& device,
                                                     const Shapes& shapes,
                                                     const std::vector<bool>& are_bytes) {
  {
    const std::lock_guard lock(mutex_);
    for (auto at = entries_.begin(); at != entries_.end(); ++at) {
      if (at->backend != &Access::backend(device) || at->shapes != shapes ||
          at->are_bytes != are_bytes)
        continue;
      if (!at->compiled->checked && encoder.may_wait()) break;
      if (at->compiled->host_threads != at->backend->host_threads()) break;
      entries_.splice(entries_.begin(), entries_, at);
      return at->compiled;
    }
  }
  return compile(encoder, device, shapes, are_bytes);
}

std::shared_ptr<const Compiled> ModelState::tune(const Device& device, const Shapes& shapes) {
  Backend& backend = Access::backend(device);
  compiled(backend, device, shapes);  // Says why, if there is nothing to time.
  const Tunings found = detail::tune(backend, *graph(shapes), *cpu::backend());
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, choice] : found) on(device).tunings[key] = choice;
  }
  return compile(backend, device, shapes, {});
}

std::shared_ptr<Buffer> ModelState::own_arena(const Device& device, std::size_t bytes) {
  std::unique_lock lock(mutex_);
  if (auto arena = on(device).arena; arena && arena->bytes >= bytes) return arena;
  lock.unlock();
  auto& queue = dynamic_cast<gpu::Queue&>(Access::backend(device));
  std::shared_ptr<Buffer> other = queue.allocate(bytes, gpu::Writer::elsewhere);
  lock.lock();
  std::shared_ptr<Buffer>& arena = on(device).arena;
  if (!arena || arena->bytes < bytes) std::swap(arena, other);
  std::shared_ptr<Buffer> kept = arena;
  lock.unlock();
  return kept;
}

}  // namespace mtlconv::detail
