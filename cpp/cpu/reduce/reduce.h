// Sums, means and extremes over some axes.
#pragma once

#include "cpu/reduce/slab.h"
#include "ops/reduce.h"

namespace mtlconv::cpu {

class ReduceWalk final : public Walk {
 public:
  static double cycles(const Reduce& op) { return 2. * element_count(op.shape); }
  ReduceWalk(const Reduce& op, const Setting& setting)
      : kind_(op.kind), slabs_(op, setting, true) {}
  void run(const Addresses& at) const override;

 private:
  const Reduce::Kind kind_;
  const Slabs slabs_;
};

}  // namespace mtlconv::cpu
