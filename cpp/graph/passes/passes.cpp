#include "graph/passes/passes.h"

#include <set>

namespace mtlconv::detail {

void optimize(Graph& graph, const std::string& skipped) {
  std::set<std::string> names;
  std::istringstream list(skipped);
  for (std::string name; std::getline(list, name, ',');) names.insert(name);
  const bool skips_all = names.erase("all");
  graph.prune();
  for (const Pass& pass : kPasses) {
    if (names.erase(pass.name) || skips_all) continue;
    pass.run(graph);
    graph.prune();
    check_interrupt();
  }
  if (!names.empty())
    refuse("model", "there is no pass named '", printable(*names.begin()), "' to skip");
}

}  // namespace mtlconv::detail
