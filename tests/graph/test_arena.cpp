// Blocks that are alive together never overlap, and the arena is little more than they need.
#include "graph/arena.h"
#include "support.h"

using namespace mtlconv::test;

int main() {
  // Past some width it stops looking for gaps.
  std::vector<Lifetime> wide;
  for (int step = 0; step < 2500; ++step) wide.push_back({kArenaAlignment, step, 2500});
  std::vector<std::size_t> offsets = place(wide).offsets;
  std::sort(offsets.begin(), offsets.end());
  for (std::size_t i = 0; i < wide.size(); ++i)
    require(offsets[i] == i * kArenaAlignment, "a wide graph overlaps");

  for (unsigned seed = 0; seed < 100; ++seed) {
    Random random(seed);
    // As in a network, most values are read at once, and some much later.
    std::vector<Lifetime> blocks;
    for (int step = 0, steps = random.between(0, 300); step < steps; ++step) {
      const std::size_t bytes =
          random.among({0, 100, 3000, 3000, 12000, 48000}) * random.between(1, 6);
      blocks.push_back({bytes, step, step + random.among({0, 1, 1, 1, 1, 1, 2, 3, 5, 70})});
    }
    const Arena arena = place(blocks);
    std::size_t most_alive = 0;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const std::size_t begin = arena.offsets[i], end = begin + blocks[i].bytes;
      require(begin % kArenaAlignment == 0 && end <= arena.bytes, "seed ", seed, " is misplaced");
      std::size_t alive = round_up(blocks[i].bytes, kArenaAlignment);
      for (std::size_t j = 0; j < i; ++j) {
        if (blocks[j].last < blocks[i].first) continue;
        alive += round_up(blocks[j].bytes, kArenaAlignment);
        require(
            std::max(begin, arena.offsets[j]) >= std::min(end, arena.offsets[j] + blocks[j].bytes),
            "seed ", seed, " overlaps");
      }
      most_alive = std::max(most_alive, alive);
    }
    require(arena.live_bytes == most_alive, "seed ", seed, " miscounts the live bytes");
    require(arena.bytes <= 1.25 * most_alive, "seed ", seed, " takes ", arena.bytes, " for ",
            most_alive);
  }
}
