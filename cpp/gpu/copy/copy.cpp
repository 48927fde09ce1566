// The host's half of shaders/copy/copy.metal.
#include "gpu/copy/kernel.h"

namespace mtlconv::gpu {

#include "shaders/copy/copy.h"

namespace {

class CopyElements final : public CopyShader {
 public:
  CopyElements(DType from, DType to, bool fours)
      : CopyShader("copy", fours ? "copy4" : "copy", from, to),
        fours_(fours),
        parts_(fours ? COPY_FOURS : COPY_SINGLES) {}

 private:
  double slowdown(const Part& walk) const override {
    if (fours_) return walk.reads_fours(walk.rank - 1) && walk.writes_fours(walk.rank - 1);
    // Neighbours in the input are fetched again for outputs that are far apart.
    const int turned = walk.transposed_axis();
    if (turned < 0 || walk.axes[turned].to < 16) return 1.2;
    return std::min<double>(std::abs(walk.last().from), 8);
  }

  Paths branches(const Part& whole) const override {
    const CopyWalk walk = in_accesses(whole);
    const CopyWalk::Axis& cut = walk.axes[cut_of(walk)];
    const int64_t part = part_size(cut.size);
    int64_t padded = 0;
    for (const CopyWalk::Axis& axis : walk) padded = 2 * padded + axis.pads();
    return {walk.rank, padded, cut.pads(), part * parts_ > cut.size,
            part * (parts_ - 1) < cut.size};
  }

  void launch(const Part& whole, const Copy& op, Step& step) const override {
    const CopyWalk walk = in_accesses(whole);
    const int cut = cut_of(walk);
    CopyParams p = {};
    p.threads = 1, p.first = uint(walk.from), p.rank = walk.rank, p.cut = walk.rank - 1 - cut;
    p.fills = walk.mode == PaddingMode::zeros, p.fill = op.fill;
    for (uint a = 0; a < p.rank; ++a) {
      const CopyWalk::Axis& axis = walk.axes[p.rank - 1 - a];
      const uint size = uint(a == p.cut ? part_size(axis.size) : axis.size);
      p.axes[a] = {divisor(size), axis.pads() ? 0 : uint(axis.from), uint(axis.to)};
      if (axis.pads()) (a == p.cut ? p.cut_fold : p.folds[a]) = fold_of(axis, walk.mode);
      if (a == p.cut) p.part = {divisor(size), size * p.axes[a].from, size * p.axes[a].to};
      p.threads *= size;
    }
    p.cut_size = uint(walk.axes[cut].size);
    step.params = bytes_of(p);
    // Smaller threadgroups of single elements would end faster than a GPU starts them.
    if (!fours_) step.threads = std::min(step.pipeline->max_threads, ANY_THREADS);
    step.groups = ceil_div(p.threads, step.threads);
  }

  // With the last axis counted in fours, if that is what a thread moves.
  CopyWalk in_accesses(CopyWalk walk) const {
    CopyWalk::Axis& last = walk.last();
    if (fours_) last = {last.size / 4, 4, 4, last.extent / 4, last.start / 4};
    return walk;
  }

  // Long parts start on a multiple of 16, as their first one may.
  int64_t part_size(int64_t size) const {
    const int64_t least = ceil_div(size, parts_);
    return least < 256 ? least : round_up<int64_t>(least, 16);
  }

  // The axis that idles the fewest loads. Outer ones, and those that do not pad, go first.
  int cut_of(const CopyWalk& walk) const {
    int cut = 0;
    double best = 0;
    for (int i = 0; i < walk.rank; ++i) {
      const CopyWalk::Axis& axis = walk.axes[i];
      const int64_t part = part_size(axis.size);
      double score = std::min(0.8, 1. * axis.size / (part * parts_)) * (axis.pads() ? 0.9 : 1);
      // A SIMD group's accesses should stay whole lines.
      if (part * axis.to < 64) score /= 2;
      if (score > best) best = score, cut = i;
    }
    return cut;
  }

  static CopyFold fold_of(const CopyWalk::Axis& axis, PaddingMode mode) {
    int64_t start = axis.start, highest = axis.extent - 1, period = axis.extent, mirror = -1;
    if (mode == PaddingMode::reflect) mirror = period = 2 * axis.extent - 2;
    if (mode == PaddingMode::symmetric) period = 2 * axis.extent, mirror = period - 1;
    if (mode != PaddingMode::zeros && mode != PaddingMode::edge) {
      // Whole periods keep every index positive.
      start +=
          round_up(-std::min({start, start + (axis.size - 1) * axis.step, int64_t{0}}), period);
      highest = kElementLimit - 1;
    }
    return {1,
            int(start),
            int(axis.step),
            int(highest),
            divisor(period),
            uint(mirror),
            uint(axis.from)};
  }

  const bool fours_;
  const int64_t parts_;
};

}  // namespace

void add_copy(GpuBackend& backend) {
  for (const bool fours : {true, false}) backend.add_for_type_pairs<CopyElements>(fours);
}

}  // namespace mtlconv::gpu
