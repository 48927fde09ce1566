#include "graph/compile.h"

#include "graph/arena.h"
#include "graph/lower.h"
#include "ops/copy.h"
#include "ops/elementwise.h"
#include "runtime/planner.h"
#include "runtime/tuner.h"
#include "runtime/tuning_cache.h"

namespace mtlconv::detail {
namespace {

Tunings::key_type tuning_key(const Operation& op) {
  std::vector<std::int64_t> numbers = op.signature();
  numbers.push_back(op.batch);
  return {typeid(op), numbers};
}

Choice choose(Backend& backend, const Encoder& encoder, const Operation& op,
              const Tunings& tunings) {
  Choices choices = rank(backend, op);
  std::optional<Choice> tuned;
  if (const auto own = tunings.find(tuning_key(op)); own != tunings.end()) {
    const auto same = [&](const Choice& choice) { return choice.launches_as(own->second); };
    const auto offered = std::find_if(choices.begin(), choices.end(), same);
    if (offered != choices.end()) tuned = *offered, tuned->seconds = own->second.seconds;
  }
  if (!tuned && choices.size() > 1) tuned = recall_tuning(backend, op, choices);
  if (tuned) choices.insert(choices.begin(), *tuned);
  return first_usable(backend, encoder, op, choices, "model");
}

// One node's program, and where its operands are.
struct Part {
  int node;
  std::vector<int> inputs;
  Program program;
  int output = -1;  // Of the graph, if it writes one; otherwise it writes a block.
  int block = 0;    // In the arena. Those of its scratch come next.
};

}  // namespace

Compiled compile(Backend& backend, Encoder& encoder, std::shared_ptr<const Graph> graph,
                 Weights& weights, const Tunings& tunings) {
  const std::vector<Node>& nodes = graph->nodes;
  Compiled compiled;
  compiled.graph = graph, compiled.checked = encoder.may_wait();
  const auto program_of = [&](const Node& node) {
    check_interrupt();
    return lower(*node.op, [&](const Operation& op) {
      const Choice choice = choose(backend, encoder, op, tunings);
      compiled.packings.push_back(weights.packed(backend, encoder, node, op, choice));
      return compile(backend, encoder, op, choice, compiled.packings.back());
    });
  };

  std::vector<Part> parts;
  std::vector<int> part_of(nodes.size(), -1);
  std::vector<Binding> places(nodes.size());
  for (int id = 0; id < int(nodes.size()); ++id) {
    const Node& node = nodes[id];
    if (node.op) {
      part_of[id] = int(parts.size());
      parts.push_back({id, node.inputs, program_of(node)});
    } else if (node.is_literal()) {
      places[id] =
          compiled.packings.emplace_back(weights.literal(backend, encoder, node))->buffers[0];
    } else {
      places[id] = Binding::input(id);
    }
  }
  // An op writes its output in place. An input, a literal or a second mention takes a copy.
  for (int index = 0; index < int(graph->outputs.size()); ++index) {
    const int id = graph->outputs[index].node;
    const DType dtype = nodes[id].result.dtype;
    if (part_of[id] >= 0 && parts[part_of[id]].output < 0) {
      parts[part_of[id]].output = index;
    } else if (nodes[id].elements() > 0) {
      const Node copy(Copy({nodes[id].elements()}, dtype, dtype), {id}, {});
      parts.push_back({id, copy.inputs, program_of(copy), index});
    }
  }

  std::vector<Lifetime> blocks;
  for (int time = 0; time < int(parts.size()); ++time) {
    Part& part = parts[time];
    for (const int source : part.inputs) {
      if (part_of[source] >= 0) blocks[parts[part_of[source]].block].last = time;
    }
    part.block = int(blocks.size());
    blocks.push_back({part.output < 0 ? nodes[part.node].bytes() : 0, time, time});
    for (const std::size_t bytes : part.program.scratch()) blocks.push_back({bytes, time, time});
  }
  const Arena arena = place(std::move(blocks));
  compiled.arena_bytes = arena.bytes, compiled.live_bytes = arena.live_bytes;

  using Kind = Binding::Kind;
  const Binding base = compiled.program.add_scratch(arena.bytes);
  for (const Part& part : parts) {
    const Binding result =
        part.output < 0 ? base + arena.offsets[part.block] : Binding::output(part.output);
    for (Step step : part.program.steps()) {
      for (Binding& binding : step.bindings) {
        const auto [kind, index, offset, constant] = binding;
        if (kind == Kind::input) binding = places[part.inputs[index]] + offset;
        if (kind == Kind::output) binding = result + offset;
        if (kind == Kind::scratch)
          binding = base + (arena.offsets[part.block + 1 + index] + offset);
      }
      compiled.program.add(std::move(step));
      compiled.step_nodes.push_back(part.node);
    }
    if (places[part.node].kind == Kind::nothing) places[part.node] = result;
    if (part.output >= 0) compiled.last_output = part.output;
  }
  return compiled;
}

Tunings tune(Backend& backend, const Graph& graph, Backend& host) {
  Tunings tunings;
  for (const Node& node : graph.nodes) {
    // A chain of the user's may be too ill conditioned on random data to compare with the CPU.
    if (!node.op || node.as<Elementwise>()) continue;
    lower(*node.op, [&](const Operation& op) {
      const Choices choices = rank(backend, op);
      if (choices.size() < 2 || tunings.count(tuning_key(op))) return Program();
      const auto fastest = fastest_choice(backend, op, choices, host);
      if (!fastest) {
        throw DeviceError(join("model: no kernel for '", printable(node.name),
                               "' agrees with the CPU on ", backend.name));
      }
      keep_tuning(backend, op, *fastest);
      tunings.emplace(tuning_key(op), *fastest);
      return Program();
    });
  }
  return tunings;
}

}  // namespace mtlconv::detail
