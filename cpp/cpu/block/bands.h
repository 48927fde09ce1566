// How a block is cut into bands of rows, so that what passes between its layers stays in the cache.
#pragma once

#include "cpu/threads.h"
#include "ops/block.h"

namespace mtlconv::cpu {

class Bands {
 public:
  explicit Bands(const Block& block);

  // For each layer's input, and then for the result.
  template <typename T>
  using ByValue = std::array<T, Block::kMostLayers + 1>;

  // An image's rows, for tasks. Each walks down its strip a band at a time.
  Partition strips(double cycles, int threads) const;
  // What these rows of the result are made from. Neither end falls as they move down.
  ByValue<Range> needed(Range rows) const;

  std::vector<Convolution> layers;  // Of one image.
  Index batch;
  std::size_t first_held;  // Values from here on, but for the result, have a buffer.
  Index residual_pitch;
  bool stages_residual;  // Since a layer reads it at the offsets of its output.
  Index height;          // Of a band of the result.
  ByValue<Index> row_bytes = {};
  ByValue<Index> capacity = {};  // In rows.
  double held_bytes = 0;

 private:
  void set_height(Index rows);
};

}  // namespace mtlconv::cpu
