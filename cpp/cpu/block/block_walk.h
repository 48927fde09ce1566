// A block, a band of rows at a time. The rows that two bands share are kept, so only the first band
// of a strip repeats any work.
#pragma once

#include "cpu/block/bands.h"
#include "cpu/convolution/method.h"
#include "cpu/walk.h"

namespace mtlconv::cpu {

class BlockWalk final : public Walk {
 public:
  enum { kX, kGates, kResidual, kY };  // Its addresses.

  // `layers` run those of `bands`.
  BlockWalk(const Block& block, Bands bands, const Isa& isa, double cycles,
            std::vector<std::shared_ptr<const Banded>> layers)
      : block_(block),
        bands_(std::move(bands)),
        isa_(isa),
        cycles_(cycles),
        layers_(std::move(layers)) {}

  void run(const Addresses& at) const override;

 private:
  void run_strip(const Addresses& at, Index image, Range strip) const;
  void apply_gates(const Addresses& at, Index image, Range rows, void* to) const;
  void stage_residual(const char* image, Range rows, char* to) const;

  const Block block_;
  const Bands bands_;
  const Isa& isa_;
  const double cycles_;
  const std::vector<std::shared_ptr<const Banded>> layers_;
};

}  // namespace mtlconv::cpu
