// The rewrites of a graph. Each keeps its results but for rounding, and may be left out.
#pragma once

#include "graph/graph.h"

namespace mtlconv::detail {

void split_chains(Graph& graph);
void recognize_activations(Graph& graph);
void recognize_norms(Graph& graph);
void carry_layout(Graph& graph);
void extend_concatenations(Graph& graph);
void fold_into_convolutions(Graph& graph);
void fuse_epilogues(Graph& graph);
void join_chains(Graph& graph);

// The seconds that a device saves by running the ops `after` in place of those `before`. It is
// negative infinity if no kernel takes one of them as it stands.
using Ops = std::vector<std::shared_ptr<const Operation>>;
using Gain = std::function<double(const Ops& before, const Ops& after)>;

void scatter_channels(Graph& graph, const Gain& gain);
void fuse_blocks(Graph& graph, const Gain& gain);
void keep_channels_first(Graph& graph, const Gain& gain);
void share_memory(Graph& graph, const Gain& gain);

template <typename... Context>
struct Pass {
  const char* name;
  void (*run)(Graph&, const Context&...);
};

inline constexpr Pass<> kPasses[] = {
    {"split_chains", split_chains},
    {"recognize_activations", recognize_activations},
    {"recognize_norms", recognize_norms},
    {"carry_layout", carry_layout},
    {"extend_concatenations", extend_concatenations},
    {"fold_into_convolutions", fold_into_convolutions},
    {"fuse_epilogues", fuse_epilogues},
    {"join_chains", join_chains},
};

// These suit one device, so their graph is only compiled, and never saved or traced again.
inline constexpr Pass<Gain> kDevicePasses[] = {
    {"scatter_channels", scatter_channels},
    {"fuse_blocks", fuse_blocks},
    {"keep_channels_first", keep_channels_first},
    {"share_memory", share_memory},
};

// For the inputs that `are_bytes`. If it is skipped it `takes_nodes` no longer, but still casts.
void read_frames(Graph& graph, const std::vector<bool>& are_bytes, bool takes_nodes);

// Each runs its list in order, but for those that MTLCONV_SKIP_PASSES names.
void optimize(Graph& graph);
Graph specialized(Graph graph, const Gain& gain, const std::vector<bool>& are_bytes = {});

}  // namespace mtlconv::detail
