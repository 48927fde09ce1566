#include "graph/arena.h"

#include <numeric>

#include "base/shapes.h"

namespace mtlconv::detail {
namespace {

// A block with more neighbours in time goes on top, or a very wide graph would take quadratic time.
constexpr std::size_t kMostCompared = 2048;

// Each block in turn takes the lowest gap among those that it meets.
Arena first_fit(const std::vector<Lifetime>& blocks, const std::vector<int>& order, int steps,
                double& comparisons) {
  // A block is listed in each span of steps that it touches, so that it is compared with few
  // others.
  const int span = std::max(16, steps / 256);
  std::vector<std::vector<int>> starting(steps / span + 1), lasting(starting.size());
  Arena arena = {std::vector<std::size_t>(blocks.size())};
  std::vector<std::pair<std::size_t, std::size_t>> taken;
  for (const int id : order) {
    const auto [bytes, first, last] = blocks[id];
    const auto meet = [&](const std::vector<int>& others) {
      for (const int other : others) {
        if (blocks[other].first > blocks[id].last || blocks[other].last < blocks[id].first)
          continue;
        taken.emplace_back(arena.offsets[other], arena.offsets[other] + blocks[other].bytes);
      }
    };
    std::size_t near = lasting[first / span].size();
    for (int i = first / span; i <= last / span; ++i) near += starting[i].size();
    std::size_t& offset = arena.offsets[id];
    taken.clear();
    if (near > kMostCompared) {
      offset = arena.bytes;
    } else {
      meet(lasting[first / span]);
      for (int i = first / span; i <= last / span; ++i) meet(starting[i]);
    }
    std::sort(taken.begin(), taken.end());
    comparisons += taken.size();
    for (const auto& [begin, end] : taken) {
      if (begin >= offset + bytes) break;
      offset = std::max(offset, end);
    }
    arena.bytes = std::max(arena.bytes, offset + bytes);
    starting[first / span].push_back(id);
    for (int i = first / span + 1; i <= last / span; ++i) lasting[i].push_back(id);
  }
  return arena;
}

}  // namespace

Arena place(std::vector<Lifetime> blocks) {
  int steps = 0;
  std::size_t total = 0;
  for (Lifetime& block : blocks) {
    block.bytes = round_up(block.bytes, kArenaAlignment);
    steps = std::max(steps, block.last + 1);
    if ((total += block.bytes) > std::size_t{1} << 62) throw OutOfMemory("any device", total);
  }
  std::vector<std::size_t> live(steps + 1);
  for (const auto& [bytes, first, last] : blocks) live[first] += bytes, live[last + 1] -= bytes;
  std::partial_sum(live.begin(), live.end(), live.begin());
  const std::size_t least = *std::max_element(live.begin(), live.end());

  // The largest go first. While that leaves gaps, whichever ended up too high goes earlier.
  std::vector<double> urgency;
  for (const Lifetime& block : blocks) urgency.push_back(double(block.bytes));
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  Arena best;
  double comparisons = 0;
  for (int attempt = 0; attempt < 24; ++attempt) {
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return urgency[a] > urgency[b]; });
    Arena arena = first_fit(blocks, order, steps, comparisons);
    for (std::size_t id = 0; id < blocks.size(); ++id) {
      if (arena.offsets[id] + blocks[id].bytes > least) urgency[id] *= 2;
    }
    if (attempt == 0 || arena.bytes < best.bytes) best = std::move(arena);
    if (best.bytes <= least + least / 32 || comparisons > 2e6) break;
  }
  best.live_bytes = least;
  return best;
}

}  // namespace mtlconv::detail
