#include "graph/compile.h"

#include "graph/arena.h"
#include "graph/lower.h"
#include "ops/block.h"
#include "ops/copy.h"
#include "runtime/planner.h"

namespace mtlconv::detail {
namespace {

// One node's program, and where its operands are.
struct Part {
  int node;
  std::vector<int> inputs;
  Program program;
  int copied_to = -1;  // The graph's output that it writes, if it is only a copy of the node.
  int scratch = 0;     // Its first block in the arena.
};

// One that a pass has made, for which a device may have only one family of kernels.
bool is_special(const std::shared_ptr<const Operation>& op) {
  const Operation& any = *op;
  return typeid(any) == typeid(Block) ||
         (typeid(any) == typeid(Convolution) &&
          (any.as<Convolution>().places || any.as<Convolution>().channels_first));
}

Compiled compile_specialized(Backend& backend, Encoder& encoder, Graph given, Weights& weights,
                             const Tunings& tunings) {
  Compiled compiled;
  compiled.graph = std::make_shared<Graph>(std::move(given));
  compiled.checked = encoder.may_wait(), compiled.host_threads = backend.host_threads();
  const Graph& graph = *compiled.graph;
  const std::vector<Node>& nodes = graph.nodes;
  const auto program_of = [&](const Node& node) {
    check_interrupt();
    return lower(*node.op, [&](const Operation& op) {
      const Choice choice = choose(backend, encoder, op, tunings);
      compiled.packings.push_back(weights.packed(backend, encoder, node, op, choice));
      return compile(backend, encoder, op, choice, compiled.packings.back());
    });
  };

  using Kind = Binding::Kind;
  std::vector<Part> parts;
  std::vector<Binding> memory(nodes.size());  // Of those that have their own.
  for (int id = 0; id < int(nodes.size()); ++id) {
    const Node& node = nodes[id];
    if (node.op) {
      parts.push_back({id, node.inputs, program_of(node)});
    } else if (node.is_literal()) {
      memory[id] =
          compiled.packings.emplace_back(weights.literal(backend, encoder, node))->buffers[0];
    } else if (id < graph.input_count) {
      memory[id] = Binding::input(id);
    }
  }
  // An op writes its output in place. An input, a literal or a second mention takes a copy.
  for (int index = 0; index < int(graph.outputs.size()); ++index) {
    const int id = graph.outputs[index].node;
    const DType dtype = nodes[id].result.dtype;
    if (memory[id].kind == Kind::nothing) {
      memory[id] = Binding::output(index);
    } else if (nodes[id].elements() > 0) {
      const Node copy(Copy({nodes[id].elements()}, dtype, dtype), {id}, {});
      parts.push_back({id, copy.inputs, program_of(copy), index});
    }
  }

  const auto home = [&](int id) { return nodes[id].home < 0 ? id : nodes[id].home; };
  std::vector<Lifetime> blocks;
  std::vector<int> block_of(nodes.size(), -1);
  for (int time = 0; time < int(parts.size()); ++time) {
    Part& part = parts[time];
    const auto use = [&](int id) {
      if (memory[id].kind != Kind::nothing) return;
      if (block_of[id] < 0)
        block_of[id] = int(blocks.size()), blocks.push_back({nodes[id].bytes(), time, time});
      blocks[block_of[id]].last = time;
    };
    for (const int source : part.inputs) use(home(source));
    use(home(part.node));
    part.scratch = int(blocks.size());
    for (const std::size_t bytes : part.program.scratch()) blocks.push_back({bytes, time, time});
  }
  const Arena arena = place(std::move(blocks));
  compiled.arena_bytes = arena.bytes, compiled.live_bytes = arena.live_bytes;

  const Binding base = compiled.program.add_scratch(arena.bytes);
  const auto binding_of = [&](int id) {
    const int block = block_of[home(id)];
    return (block < 0 ? memory[home(id)] : base + arena.offsets[block]) +
           nodes[id].offset * size_of(nodes[id].result.dtype);
  };
  for (const Part& part : parts) {
    const Binding result =
        part.copied_to < 0 ? binding_of(part.node) : Binding::output(part.copied_to);
    for (Step step : part.program.steps()) {
      for (Binding& binding : step.bindings) {
        const auto [kind, index, offset, constant] = binding;
        if (kind == Kind::input) binding = binding_of(part.inputs[index]) + offset;
        if (kind == Kind::output) binding = result + offset;
        if (kind == Kind::scratch) binding = base + (arena.offsets[part.scratch + index] + offset);
      }
      compiled.program.add(std::move(step));
      compiled.step_nodes.push_back(part.node);
    }
    if (result.kind == Kind::output) compiled.last_output = result.index;
  }
  compiled.program.recording = std::make_shared<std::shared_ptr<void>>();
  return compiled;
}

}  // namespace

Compiled compile(Backend& backend, Encoder& encoder, const Graph& graph, Weights& weights,
                 const Tunings& tunings, const std::vector<bool>& are_bytes) {
  const Gain gain = gain_on(backend, tunings);
  const auto with = [&](const Gain& own) {
    return compile_specialized(backend, encoder, specialized(graph, own, are_bytes), weights,
                               tunings);
  };
  try {
    return with(gain);
  } catch (const NoUsableKernel&) {
    // The passes go by estimates, and cannot know what will fail its first use.
    return with([&](const Ops& before, const Ops& after) {
      return std::any_of(after.begin(), after.end(), is_special) ? 0 : gain(before, after);
    });
  }
}

}  // namespace mtlconv::detail
