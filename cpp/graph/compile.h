// From a graph to one program, whose only scratch is the arena.
#pragma once

#include "graph/choices.h"
#include "graph/weights.h"

namespace mtlconv::detail {

struct Compiled {
  std::shared_ptr<const Graph> graph;  // After the passes for its device.
  Program program;
  std::vector<int> step_nodes;  // The node that each step works for.
  std::size_t arena_bytes = 0, live_bytes = 0;
  int last_output = 0;   // When it is finished, so are the others.
  int host_threads = 0;  // What is worth fusing depends on them.
  bool checked = true;   // False if first-use checks had to be put off.
  std::vector<std::shared_ptr<const Packed>> packings;
};

// `weights` has adopted the graph. `are_bytes` is empty, or says so of each input.
Compiled compile(Backend& backend, Encoder& encoder, const Graph& graph, Weights& weights,
                 const Tunings& tunings, const std::vector<bool>& are_bytes);

}  // namespace mtlconv::detail
