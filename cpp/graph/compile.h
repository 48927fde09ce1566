// From a graph to one program, whose only scratch is the arena.
#pragma once

#include <typeindex>

#include "graph/weights.h"

namespace mtlconv::detail {

// What the tuner chose for a model's ops on one device, whether or not its cache could keep that.
using Tunings = std::map<std::pair<std::type_index, std::vector<std::int64_t>>, Choice>;

struct Compiled {
  std::shared_ptr<const Graph> graph;
  Program program;
  std::vector<int> step_nodes;  // The node that each step works for.
  std::size_t arena_bytes = 0, live_bytes = 0;
  int last_output = 0;  // When it is finished, so are the others.
  bool checked = true;  // False if first-use checks had to be put off.
  std::vector<std::shared_ptr<const Packed>> packings;
};

// `weights` has adopted the graph.
Compiled compile(Backend& backend, Encoder& encoder, std::shared_ptr<const Graph> graph,
                 Weights& weights, const Tunings& tunings);

// Times each op's kernels, and keeps the fastest that agrees with `host`, here and in the cache.
Tunings tune(Backend& backend, const Graph& graph, Backend& host);

}  // namespace mtlconv::detail
