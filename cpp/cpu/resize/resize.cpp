// Resizes and gathers. An input row is resampled once for the neighbouring output rows that use it.
#include "ops/resize.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/walk.h"

namespace mtlconv::cpu {
namespace {

// Output i lies `weights[i]` of the way from input `lows[i]` to `highs[i]`. One that lies on an
// input is half way from that to itself, so that no infinity is multiplied by 0.
struct ResizeAxis {
  ResizeAxis() = default;
  ResizeAxis(const float* at, Index input_count, Index output_count)
      : inputs(input_count), lows(output_count), highs(output_count), weights(output_count) {
    for (Index i = 0; i < output_count; ++i) {
      lows[i] = std::int32_t(at[i]);
      const bool is_between = at[i] > float(lows[i]);
      weights[i] = is_between ? at[i] - float(lows[i]) : 0.5f;
      highs[i] = lows[i] + is_between;
      mixes |= is_between;
      is_identity &= at[i] == float(i);
    }
    is_identity &= input_count == output_count;
  }
  Index outputs() const { return Index(lows.size()); }

  Index inputs = 1;
  std::vector<std::int32_t> lows = {0}, highs = {0};
  std::vector<float> weights = {0.5f};
  bool mixes = false, is_identity = true;
};

class ResizeWalk final : public Walk {
 public:
  static double cycles(const Resize& op) {
    return (op.linear ? 4. : 2.) * element_count(op.output().shape);
  }

  ResizeWalk(const Resize& op, const Setting& setting)
      : isa_(setting.isa),
        seconds_(setting.seconds),
        dtype_(op.dtype),
        batch_(op.batch),
        channels_(op.channels),
        rows_(setting.constants[0], op.in_height, op.out_height),
        columns_(setting.constants[1], op.in_width, op.out_width) {
    if (columns_.is_identity) {  // Whole rows move as pixels do.
      channels_ *= columns_.inputs;
      columns_ = std::exchange(rows_, {});
    }
    pieces_ = Partition(channels_, kStripElements);
    strips_ = Partition(columns_.outputs(), std::max<Index>(1, kStripElements / channels_));
    in_order_.resize(strips_[0].size());
    std::iota(in_order_.begin(), in_order_.end(), 0);
  }

  void run(const Addresses& at) const override {
    const Elements x(isa_, at[0], dtype_), y(isa_, at[1], dtype_);
    const Index height = rows_.outputs();
    parallel_ranges(batch_ * height * strips_.parts * pieces_.parts, seconds_, [&](Range range) {
      // A task goes down each strip, through the whole batch.
      for (Index next = range.begin, lines = batch_ * height; next < range.end;) {
        Index rest = next / lines;
        const Index first = next % lines, count = std::min(lines - first, range.end - next);
        const Range channels = pieces_.next(rest), columns = strips_.next(rest);
        const Strip strip = {x, y, {first, first + count}, columns, channels};
        rows_.mixes || columns_.mixes ? interpolate(strip) : copy(strip);
        next += count;
      }
    });
  }

 private:
  static constexpr Index kStripElements = 2048;

  // Its part of a row is one run of the output: whole pixels, or some channels of one.
  struct Strip {
    const Elements &x, &y;
    Range lines, columns, channels;
    Index count() const { return columns.size() * channels.size(); }
  };

  // Calls visit(the image's first input line, output row, offset in y) for each line.
  template <typename Visit>
  void for_lines(const Strip& s, const Visit& visit) const {
    const Index height = rows_.outputs(), pitch = columns_.outputs() * channels_;
    Index top = s.lines.begin / height * rows_.inputs, row = s.lines.begin % height;
    for (Index line = s.lines.begin; line < s.lines.end; ++line) {
      visit(top, row, line * pitch + s.columns.begin * channels_ + s.channels.begin);
      if (++row == height) row = 0, top += rows_.inputs;
    }
  }

  void pick(const Strip& s, Index line, const std::vector<std::int32_t>& columns, void* to) const {
    const Index size = size_of(dtype_), bytes = s.channels.size() * size;
    isa_.gather({s.x.bytes(line * columns_.inputs * channels_ + s.channels.begin),
                 &columns[s.columns.begin], s.columns.size(), channels_ * size, bytes, bytes, to});
  }

  void copy(const Strip& s) const {
    Index last_line = -1, last_offset = 0;
    for_lines(s, [&](Index top, Index row, Index offset) {
      const Index line = top + rows_.lows[row];
      if (line == last_line) {
        std::memcpy(s.y.bytes(offset), s.y.bytes(last_offset), s.count() * size_of(dtype_));
      } else {
        pick(s, line, columns_.lows, s.y.bytes(offset));
      }
      last_line = line, last_offset = offset;
    });
  }

  // `spare` has room for twice the strip's row, and float16 needs it.
  void resample(const Strip& s, Index line, float* spare, float* to) const {
    const Index first = s.columns.begin, count = s.count(), width = s.channels.size();
    BlendArguments a = {spare,
                        spare + count,
                        in_order_.data(),
                        in_order_.data(),
                        &columns_.weights[first],
                        s.columns.size(),
                        width,
                        width,
                        to};
    if (s.x.half) {
      const Elements picked(isa_, to, dtype_);
      pick(s, line, columns_.lows, picked.bytes(0));
      pick(s, line, columns_.highs, picked.bytes(count));
      picked.read(0, 2 * count, spare);
    } else {
      a.low = a.high = s.x.floats(line * columns_.inputs * channels_ + s.channels.begin);
      a.lows = &columns_.lows[first], a.highs = &columns_.highs[first], a.pitch = channels_;
    }
    isa_.blend(a);
  }

  void interpolate(const Strip& s) const {
    const Index count = s.count(), room = round_up(count, kLineFloats);
    float* const lines = scratch_floats(0, 4 * room);
    float* const spare = lines + 2 * room;
    // Neighbouring lines differ in parity, so each has its own place.
    Index held[2] = {-1, -1};
    const auto resampled = [&](Index line) {
      float* const place = lines + line % 2 * room;
      if (std::exchange(held[line % 2], line) != line) resample(s, line, spare, place);
      return place;
    };
    for_lines(s, [&](Index top, Index row, Index offset) {
      float* const to = s.y.target(offset, spare);
      isa_.blend({resampled(top + rows_.lows[row]), resampled(top + rows_.highs[row]),
                  in_order_.data(), in_order_.data(), &rows_.weights[row], 1, 0, count, to});
      s.y.write(offset, count, to);
    });
  }

  const Isa& isa_;
  const double seconds_;
  const DType dtype_;
  const Index batch_;
  Index channels_;
  ResizeAxis rows_, columns_;
  std::vector<std::int32_t> in_order_;
  Partition pieces_, strips_;  // Of a pixel, and of a row.
};

}  // namespace

void add_resize(Kernels& kernels, const std::vector<const Isa*>& isas) {
  add_walks(kernels, isas, recipe_of<Resize, ResizeWalk>("resize"));
}

}  // namespace mtlconv::cpu
