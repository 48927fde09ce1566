// One model's weights. Its graphs for different shapes are made apart, and would each hold their
// own copy. Here equal constants become one, and so do their packings. Nothing is kept alive.
#pragma once

#include <map>
#include <unordered_map>

#include "base/locks.h"
#include "graph/graph.h"
#include "runtime/backend.h"

namespace mtlconv::detail {

class Weights {
 public:
  // Rounds a finished graph's taps and literals to their types, and shares them. Refuses any that
  // overflow.
  void adopt(Graph& graph);

  // For a node of such a graph, which must outlive the result.
  std::shared_ptr<const Packed> packed(Backend& backend, Encoder& encoder, const Node& node,
                                       const Operation& op, const Choice& choice);
  std::shared_ptr<const Packed> literal(Backend& backend, Encoder& encoder, const Node& node);

 private:
  using Key = std::tuple<const Backend*, const Constants*, std::vector<std::int64_t>>;
  SharedConstants shared(SharedConstants constants);
  std::shared_ptr<const Packed> once(const Key& key,
                                     const std::function<std::shared_ptr<const Packed>()>& make);

  std::mutex& mutex_ = fork_safe_mutex();
  std::unordered_multimap<std::size_t, std::weak_ptr<const Constants>> constants_;
  std::map<Key, std::weak_ptr<const Packed>> packings_;
  std::atomic<bool> has_warned_{false};
};

}  // namespace mtlconv::detail
