// The rewrites of a graph. Each keeps its results but for rounding, and may be left out.
#pragma once

#include "graph/graph.h"

namespace mtlconv::detail {

void split_chains(Graph& graph);
void recognize_activations(Graph& graph);
void recognize_norms(Graph& graph);
void carry_layout(Graph& graph);
void fold_into_convolutions(Graph& graph);
void fuse_epilogues(Graph& graph);
void join_chains(Graph& graph);

struct Pass {
  const char* name;
  void (*run)(Graph&);
};

inline constexpr Pass kPasses[] = {
    {"split_chains", split_chains},
    {"recognize_activations", recognize_activations},
    {"recognize_norms", recognize_norms},
    {"carry_layout", carry_layout},
    {"fold_into_convolutions", fold_into_convolutions},
    {"fuse_epilogues", fuse_epilogues},
    {"join_chains", join_chains},
};

// Runs them in that order, but for those that `skipped` names, between commas. "all" names each.
void optimize(Graph& graph, const std::string& skipped);

}  // namespace mtlconv::detail
