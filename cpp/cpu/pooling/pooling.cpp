// Max and average pools, a strip of one output row at a time.
#include "ops/pooling.h"

#include "cpu/reduce/reduce.h"

namespace mtlconv::cpu {
namespace {

struct PoolingAxis : Pooling::Side {
  // An output's taps inside the image, and how many an average counts.
  struct Taps {
    Index input, count, counted;
  };

  PoolingAxis(const Pooling::Side& side, Pooling::Kind kind)
      : Side(side), counts_padding(kind == Pooling::Kind::padded_average) {
    const Index room = Index{before} + inputs - window.span();
    interior = {ceil_div(before, window.stride), room < 0 ? 0 : room / window.stride + 1};
  }

  Index start(Index output) const { return output * window.stride - before; }
  bool is_interior(Index output) const { return output >= interior.begin && output < interior.end; }
  Taps taps(Index output) const {
    const Index first = start(output);
    if (is_interior(output)) return {first, window.size, window.size};
    const auto taps_before = [&](Index limit) {
      const Index room = std::clamp<Index>(limit - first, 0, window.span());
      return window.dilation == 1 ? room : ceil_div<Index>(room, window.dilation);
    };
    const Index skipped = taps_before(0), count = taps_before(inputs) - skipped;
    return {first + skipped * window.dilation, count,
            counts_padding ? taps_before(Index{inputs} + after) : count};
  }
  bool is_global() const {
    return outputs == 1 && taps(0).count == inputs && taps(0).counted == inputs;
  }

  bool counts_padding;
  Range interior;  // The outputs that have every tap.
};

class PoolingWalk final : public Walk {
 public:
  static double cycles(const Pooling& op) {
    return op.bytes() / size_of(op.dtype) + op.multiplies();
  }

  PoolingWalk(const Pooling& op, const Setting& setting)
      : isa_(setting.isa),
        seconds_(setting.seconds),
        dtype_(op.dtype),
        fold_(op.kind == Pooling::Kind::max ? Fold::max : Fold::sum),
        batch_(op.batch),
        channels_(op.channels),
        rows_(op.rows, op.kind),
        columns_(op.columns, op.kind) {
    if (rows_.is_global() && columns_.is_global()) {
      Reduce whole;
      whole.dtype = dtype_, whole.shape = op.inputs()[0].shape, whole.axes = 0b0110;
      whole.kind = fold_ == Fold::max ? Reduce::Kind::max : Reduce::Kind::mean;
      global_.emplace(whole, setting);
      return;
    }
    const Index tall = rows_.window.size, wide = columns_.window.size;
    const Index stride = columns_.window.stride;
    is_separable_ = tall > 1 && tall * stride + wide + 2 < tall * wide;
    // A strip is at least as long as a window, unless that would make a task long.
    const Index usual = std::max(kStripFloats / channels_, Index{columns_.window.span()}) / stride;
    const Index bounded = Index(1e8 / (1. * tall * wide * channels_));
    strips_ = Partition(columns_.outputs, std::max<Index>(1, std::min(usual, bounded)));
    if (channels_ < isa_.lanes && stride * channels_ <= 8 * isa_.lanes) {
      picks_.resize(strips_[0].size());
      for (std::size_t i = 0; i < picks_.size(); ++i) picks_[i] = std::int32_t(i * stride);
    }
  }

  void run(const Addresses& at) const override {
    if (global_) return global_->run(at);
    const Elements x(isa_, at[0], dtype_), y(isa_, at[1], dtype_);
    parallel_ranges(batch_ * rows_.outputs * strips_.parts, seconds_, [&](Range range) {
      Index line = range.begin, strip = line % strips_.parts;
      line /= strips_.parts;
      Index image = line / rows_.outputs, row = line % rows_.outputs;
      for (Index left = range.size(); left > 0; --left) {
        pool_strip(x, y, image, row, strips_[strip]);
        if (++strip < strips_.parts) continue;
        strip = 0;
        if (++row == rows_.outputs) row = 0, ++image;
      }
    });
  }

 private:
  static constexpr Index kStripFloats = 4096;
  enum { kWidened, kFoldedRows, kEveryColumn, kResults };

  void pool_strip(const Elements& x, const Elements& y, Index image, Index row, Range strip) const {
    const Index offset =
        ((image * rows_.outputs + row) * columns_.outputs + strip.begin) * channels_;
    const Index count = strip.size() * channels_;
    float* const to = y.half ? scratch_floats(kResults, count) : y.floats(offset);
    const PoolingAxis::Taps down = rows_.taps(row);
    const Index first = std::max<Index>(0, columns_.start(strip.begin));
    const Index end =
        std::min<Index>(columns_.inputs, columns_.start(strip.end - 1) + columns_.window.span());
    if (down.count == 0 || end <= first) {
      std::fill_n(to, count, neutral_of(fold_));
      return y.write(offset, count, to);
    }

    const Index pitch = columns_.inputs * channels_, length = (end - first) * channels_;
    const Index corner = (image * rows_.inputs + down.input) * pitch + first * channels_;
    Steps lines = {down.count, rows_.window.dilation * pitch};
    float* from = x.half ? scratch_floats(kWidened, lines.count * length) : x.floats(corner);
    if (x.half) {
      for (Index i = 0; i < lines.count; ++i)
        x.read(corner + i * lines.step, length, from + i * length);
      lines.step = length;
    }
    if (is_separable_) {
      float* const folded = scratch_floats(kFoldedRows, length);
      fold_window(isa_, fold_, from, lines, {}, length, {folded});
      from = folded, lines = {};
    }
    for (Index column = strip.begin, pixels; column < strip.end; column += pixels) {
      pixels =
          columns_.is_interior(column) ? std::min(strip.end, columns_.interior.end) - column : 1;
      const PoolingAxis::Taps across = columns_.taps(column);
      float* const results = to + (column - strip.begin) * channels_;
      if (across.count == 0) {
        std::fill_n(results, channels_, neutral_of(fold_));
        continue;
      }
      pool_pixels(from + (across.input - first) * channels_, lines, across.count, pixels,
                  1 / float(down.counted * across.counted), results);
    }
    y.write(offset, count, to);
  }

  void pool_pixels(const float* x, Steps lines, Index taps, Index pixels, float scale,
                   float* y) const {
    const Steps across = {taps, columns_.window.dilation * channels_};
    const Index step = columns_.window.stride * channels_, run = (pixels - 1) * step + channels_;
    if (step == channels_ || pixels == 1) {
      return fold_window(isa_, fold_, x, lines, across, run, {y}, {}, scale);
    }
    if (picks_.empty()) {
      return fold_window(isa_, fold_, x, lines, across, channels_, {y}, {pixels, step}, scale);
    }
    // Few channels fill the lanes only if the columns between the outputs are pooled too.
    float* const every = scratch_floats(kEveryColumn, run);
    fold_window(isa_, fold_, x, lines, across, run, {every}, {}, scale);
    const Index bytes = channels_ * sizeof(float);
    isa_.gather({every, picks_.data(), pixels, bytes, bytes, bytes, y});
  }

  const Isa& isa_;
  const double seconds_;
  const DType dtype_;
  const Fold fold_;
  const Index batch_, channels_;
  const PoolingAxis rows_, columns_;
  std::optional<ReduceWalk> global_;  // If the one window is the whole image.
  bool is_separable_ = false;         // Whether to fold the rows first, once for all windows.
  Partition strips_;
  std::vector<std::int32_t> picks_;
};

}  // namespace

void add_pooling(Kernels& kernels, const std::vector<const Isa*>& isas) {
  add_walks(kernels, isas, recipe_of<Pooling, PoolingWalk>("pooling"));
}

}  // namespace mtlconv::cpu
