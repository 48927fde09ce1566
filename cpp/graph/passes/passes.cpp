#include "graph/passes/passes.h"

#include <cstdlib>
#include <set>

namespace mtlconv::detail {
namespace {

std::set<std::string> skipped_passes() {
  std::set<std::string> known = {"read_frames"}, names;
  for (const auto& pass : kPasses) known.insert(pass.name);
  for (const auto& pass : kDevicePasses) known.insert(pass.name);
  const char* const text = std::getenv("MTLCONV_SKIP_PASSES");
  std::istringstream list(text ? text : "");
  for (std::string name; std::getline(list, name, ',');) {
    if (name != "all" && !known.count(name))
      refuse("model", "there is no pass named '", printable(name), "' to skip");
    names.insert(name);
  }
  return names.count("all") ? known : names;
}

template <typename Passes, typename... Context>
void run_passes(const Passes& passes, Graph& graph, const Context&... context) {
  const std::set<std::string> skipped = skipped_passes();
  graph.prune();
  for (const auto& pass : passes) {
    if (skipped.count(pass.name)) continue;
    pass.run(graph, context...);
    graph.prune();
    check_interrupt();
  }
}

}  // namespace

void optimize(Graph& graph) { run_passes(kPasses, graph); }

Graph specialized(Graph graph, const Gain& gain, const std::vector<bool>& are_bytes) {
  read_frames(graph, are_bytes, !skipped_passes().count("read_frames"));
  run_passes(kDevicePasses, graph, gain);
  return graph;
}

}  // namespace mtlconv::detail
