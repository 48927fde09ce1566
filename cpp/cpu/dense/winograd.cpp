// Winograd's method, for filters with up to 3 taps a phase on each axis. Two outputs of an axis
// take 4 multiplies in place of 6, or 3 in place of 4.
//
// A task turns some tiles of the input into points, multiplies each point by its own weights with
// the matrix kernels, and turns the products into outputs. Only tiles this small keep every output
// free of inputs from outside its window. Within it a difference of infinities may still give NaN,
// so any pixel that is not finite is computed again, directly. To the products, a volume's planes
// of taps are further inputs.
#include <numeric>

#include "cpu/dense/gemm.h"
#include "cpu/threads.h"

namespace mtlconv::cpu {
namespace {

constexpr int kMaxStride = 8, kMaxInputs = 4096;
constexpr Index kPointFloats = 512 << 10, kChannelsAtOnce = 128;  // They bound the scratch.
constexpr float kZeros[kMaxInputs] = {};

int points_for(int taps) { return taps > 1 ? taps + 1 : 1; }

// Turns the taps of one axis into the weights of its points, for `count` filters side by side.
void spread(const float* taps, Index tap_pitch, int tap_count, float* points, Index pitch,
            Index count) {
  const float *const middle = taps + (tap_count - 1) / 2 * tap_pitch, *const last =
                                                                          taps + (tap_count - 1) *
                                                                                     tap_pitch;
  std::copy_n(taps, count, points);
  if (tap_count == 2) {
    for (Index i = 0; i < count; ++i) points[pitch + i] = taps[i] + last[i];
  } else if (tap_count == 3) {
    for (Index i = 0; i < count; ++i) points[pitch + i] = (taps[i] + last[i] + middle[i]) / 2;
    for (Index i = 0; i < count; ++i) points[2 * pitch + i] = (taps[i] + last[i] - middle[i]) / 2;
  }
  if (tap_count > 1) std::copy_n(last, count, points + tap_count * pitch);
}

// The tiles of one phase of an axis. A tile's two outputs are the nearest that share inputs.
struct Phase {
  Phase(const Axis& axis, Index first_output, Index axis_outputs)
      : reach(axis.reach(first_output)),
        first(first_output),
        outputs(std::max<Index>(0, ceil_div(axis_outputs - first, axis.output_step))),
        apart(axis.tap_step),
        size(reach.taps > 1 ? 2 : 1),
        points(points_for(reach.taps)),
        tiles(outputs / (size * apart) * apart + std::min(apart, outputs % (size * apart))) {}

  // With lines `x_pitch` and `y_pitch` apart, the first of them at `x` and `y`.
  WinogradPlace::Side side(const Axis& axis, Index tile, Index x, Index x_pitch, Index y,
                           Index y_pitch) const {
    const Index start = apart == 1 ? tile * size : tile / apart * apart * size + tile % apart;
    WinogradPlace::Side side;
    for (int i = 0; i <= kMaxWinogradTaps; ++i) {
      const Index source = i < points ? axis.source(reach.input + start + i * apart) : -1;
      side.inputs[i] = source < 0 ? -1 : x + source * x_pitch;
    }
    for (int i = 0; i < 2; ++i) {
      const Index output = start + i * apart;
      side.outputs[i] = output < outputs ? y + (first + output * axis.output_step) * y_pitch : -1;
    }
    return side;
  }

  Reach reach;
  Index first, outputs, apart;
  int size, points;
  Index tiles;
};

// Where the points of a phase begin, among those of all the phases of an axis in packed order.
int first_point(const Axis& axis, int first_tap) {
  int point = 0;
  for (Index output = 0; output < axis.output_step; ++output) {
    const Reach other = axis.reach(output);
    if (other.first_tap < first_tap) point += points_for(other.taps);
  }
  return point;
}

// Point by point, the panels of a filter with one tap.
struct WinogradWeights final : Packed {
  WinogradWeights(const Convolution& conv, const Constants& weights, const Isa& isa)
      : direct(conv, weights, 1, isa.lanes, *isa.gemm),
        bias(weights[kBias]),
        depth(conv.filter.planes.size * direct.panels.inputs),
        row_points(first_point(Axis::columns(conv), conv.filter.columns.size)),
        point_floats(direct.memory.bytes / sizeof(float) / direct.panels.steps * depth),
        memory(first_point(Axis::rows(conv), conv.filter.rows.size) * row_points * point_floats *
               sizeof(float)) {
    const Axis rows = Axis::rows(conv), columns = Axis::columns(conv);
    const int threads = useful_threads(memory.bytes * kSecondsPerCycle / 4);
    parallel_for(direct.panels.count, threads, [&](Index index) {
      for (Index row = 0; row < rows.output_step; ++row) {
        for (Index column = 0; column < columns.output_step; ++column) {
          const Reach down = rows.reach(row), along = columns.reach(column);
          for (int plane = 0; plane < conv.filter.planes.size; ++plane) {
            transform(direct.panels[index], conv.filter, plane, down, along,
                      first_point(rows, down.first_tap), first_point(columns, along.first_tap));
          }
        }
      }
    });
  }

  float* at(Index row_point, Index column_point) const {
    return memory.floats() + (row_point * row_points + column_point) * point_floats;
  }
  Index offset(const Panels::Panel& panel) const {
    return panel.offset / direct.panels.steps * depth;
  }

  void transform(const Panels::Panel& panel, const Filter& filter, int plane, Reach down,
                 Reach along, int first_row, int first_column) const {
    const Index row_taps = filter.columns.size, top = plane * filter.rows.size + down.first_tap;
    const Index width = panel.vectors * direct.panels.lanes, floats = direct.panels.inputs * width;
    const float* const taps =
        direct.memory.floats() + panel.offset + width + (top * row_taps + along.first_tap) * floats;
    float* const first = at(first_row, first_column) + offset(panel) + plane * floats;
    const Index pitch = row_points * point_floats;
    constexpr Index kPiece = 256, kRow = (kMaxWinogradTaps + 1) * kPiece;
    float halfway[kMaxWinogradTaps * kRow];
    for (Index done = 0; done < floats; done += kPiece) {
      const Index count = std::min(kPiece, floats - done);
      for (int i = 0; i < down.taps; ++i) {
        spread(taps + i * row_taps * floats + done, floats, along.taps, halfway + i * kRow, kPiece,
               count);
      }
      for (int j = 0; j < points_for(along.taps); ++j) {
        spread(halfway + j * kPiece, kRow, down.taps, first + j * point_floats + done, pitch,
               count);
      }
    }
  }

  GemmWeights direct;
  std::vector<float> bias;
  Index depth, row_points, point_floats;
  Memory memory;
};

class Winograd final : public Executable {
 public:
  Winograd(const Convolution& conv, const Isa& isa, double cycles,
           std::shared_ptr<const WinogradWeights> weights)
      : conv_(conv),
        isa_(isa),
        planes_(Axis::planes(conv)),
        rows_(Axis::rows(conv)),
        columns_(Axis::columns(conv)),
        cycles_(cycles),
        weights_(std::move(weights)),
        panels_(weights_->direct.panels),
        direct_(conv, 1, isa, cycles, {weights_, &weights_->direct}) {
    for (Index phase = 0; phase < rows_.output_step * columns_.output_step; ++phase) {
      phases_.push_back(tiles(phase));
    }
    cached_ = weights_->memory.bytes / (phases_.size() * conv.filter.groups) <= 384 << 10;
  }

  void run(const void* x, const void* residual, void* y) const override {
    const Epilogue epilogue = make_epilogue(conv_, residual, y);
    const int threads = useful_threads(cycles_ * kSecondsPerCycle);
    const Index phases = phases_.size(), groups = conv_.filter.groups;
    // Tiles count by their points, as a phase with fewer taps has more tiles but smaller ones.
    Index most_points = 0, largest_tile = 1;
    for (const Tiles& all : phases_) {
      most_points = std::max(most_points, all.count * all.points());
      largest_tile = std::max<Index>(largest_tile, all.points());
    }
    const Index most_tiles = ceil_div(most_points, largest_tile);
    // Few tiles at a time stay in the cache, but it takes more to pay for weights that do not.
    const Index fitting = kPointFloats / (kMaxWinogradPoints * weights_->depth);
    Index blocks = ceil_div(most_tiles, std::min<Index>(fitting, cached_ ? 36 : 54));
    // Each range of panels makes its own points, so threads share out the tiles if there are
    // enough.
    const auto evening = [&](Index tasks) { return threads / std::gcd<Index>(tasks, threads); };
    const Index even_blocks = round_up(blocks, evening(phases * groups));
    if (most_tiles >= even_blocks * (cached_ ? 6 : 30)) blocks = even_blocks;
    const Index others = phases * blocks * groups;
    const Index balanced = others < 4 * threads ? evening(others) : 1;
    const Index ranges = std::max(balanced, Index(cycles_ / kMaxTaskCycles / others) + 1);
    const Partition panels(panels_.vectors.parts, ceil_div(panels_.vectors.parts, ranges));
    parallel_for(others * panels.parts, threads, [&](Index task) {
      const Range range = panels.next(task);
      const Index group = task % groups, first = group * panels_.vectors.parts;
      const Tiles& all = phases_[task / groups % phases];
      const Range block = share(all.count, blocks, task / groups / phases);
      if (block.size() == 0) return;
      compute(x, all, block, {first + range.begin, first + range.end}, epilogue);
    });
  }

 private:
  struct Tiles {
    Phase rows, columns;
    Index count;
    int first_row, first_column;  // Of their points.

    int points() const { return rows.points * columns.points; }
  };

  struct Scratch {
    std::vector<WinogradPlace> places;
    std::vector<Index> point_offsets, product_offsets;
    std::vector<float> points, products;
  };

  Tiles tiles(Index phase) const {
    const Phase rows(rows_, phase / columns_.output_step, conv_.out_height);
    const Phase columns(columns_, phase % columns_.output_step, conv_.out_width);
    return {rows, columns, conv_.batch * conv_.out_depth * rows.tiles * columns.tiles,
            first_point(rows_, rows.reach.first_tap),
            first_point(columns_, columns.reach.first_tap)};
  }

  // In whole register tiles, as far as possible.
  Range share(Index count, Index blocks, Index block) const {
    const Index unit = isa_.gemm->tile[panels_[0].vectors - 1][kMaxGemmPixels - 1].pixels;
    const Range units = Partition::into(ceil_div(count, unit), blocks)[block];
    return {std::min(count, units.begin * unit), std::min(count, units.end * unit)};
  }

  // For one plane of taps.
  void locate(const Tiles& all, Range block, Index tap, WinogradPlace* places) const {
    const Index inputs = conv_.x_pitch(), outputs = conv_.y_pitch();
    const Index x_row = conv_.in_width * inputs, y_row = conv_.out_width * outputs;
    for (Index tile = block.begin; tile < block.end;) {
      const Index line = tile / all.columns.tiles, image = line / all.rows.tiles;
      const Index plane =
          planes_.source(planes_.reach(image % conv_.out_depth).input + tap * planes_.tap_step);
      const Index front = image / conv_.out_depth * conv_.in_depth + plane;
      WinogradPlace::Side rows =
          all.rows.side(rows_, line % all.rows.tiles, front * conv_.in_height * x_row, x_row,
                        image * conv_.out_height * y_row, y_row);
      if (plane < 0) std::fill(std::begin(rows.inputs), std::end(rows.inputs), -1);
      for (Index i = tile % all.columns.tiles; i < all.columns.tiles && tile < block.end; ++i) {
        places[tile++ - block.begin] = {rows, all.columns.side(columns_, i, 0, inputs, 0, outputs)};
      }
    }
  }

  void mend(const void* x, Index y_offset, Range panels, const Epilogue& epilogue) const {
    const auto only = [](Index index) { return Range{index, index + 1}; };
    const Index pixel = y_offset / conv_.y_pitch(), line = pixel / conv_.out_width;
    const Index plane = line / conv_.out_height;
    direct_.compute(x,
                    {only(plane / conv_.out_depth), only(plane % conv_.out_depth),
                     only(line % conv_.out_height), only(pixel % conv_.out_width), panels},
                    epilogue);
  }

  // Each point is a matrix with a row for each tile.
  struct Matrices {
    Matrices(Index points, Index rows, Index row_floats, std::vector<float>& storage,
             std::vector<Index>& offset_storage)
        : pitch(skewed(rows * row_floats)),
          data(aligned_scratch(storage, points * pitch)),
          offsets(grown(offset_storage, rows)) {
      fill_steps(offsets, rows, 0, row_floats);
    }
    Index pitch;
    float* data;
    Index* offsets;  // Of the rows.
  };

  void multiply(const Tiles& all, Index count, Range panels, const Matrices& points,
                const Matrices& products) const {
    Panels::Panel listed[kChannelsAtOnce / 4];
    for (Index i = 0; i < panels.size(); ++i) {
      listed[i] = panels_[panels.begin + i];
      listed[i].offset = weights_->offset(listed[i]);
    }
    GemmArguments a{};
    a.x_offsets = points.offsets;
    a.y_offsets = products.offsets;
    a.rows.count = a.columns.count = 1;
    a.depth = weights_->depth;
    a.bias = kZeros;
    const auto weights_at = [&](int point) {
      return weights_->at(all.first_row + point / all.columns.points,
                          all.first_column + point % all.columns.points);
    };
    for (int point = 0; point < all.points(); ++point) {
      const Epilogue untouched{products.data + point * products.pitch};
      a.epilogue = &untouched;
      a.x = points.data + point * points.pitch;
      const float* const weights = weights_at(point);
      const float* const after =
          point + 1 < all.points() ? weights_at(point + 1) + listed[0].offset : nullptr;
      for (Index i = 0; i < panels.size(); ++i) {
        a.weights = weights + listed[i].offset;
        if (!cached_)
          a.next_weights = i + 1 < panels.size() ? weights + listed[i + 1].offset : after;
        a.first_channel = listed[i].first_channel - listed[0].first_channel;
        a.channels = a.end_kept = listed[i].channels;
        run_tiles(*isa_.gemm, listed[i].vectors, count, a);
      }
    }
  }

  void compute(const void* x, const Tiles& all, Range block, Range panels,
               const Epilogue& epilogue) const {
    Scratch& scratch = thread_scratch<Scratch>();
    const WinogradKernels& kernels =
        isa_.winograd[all.rows.reach.taps - 1][all.columns.reach.taps - 1];
    const Index count = block.size(), point_count = all.points();
    WinogradPlace* const places = grown(scratch.places, count);

    const Matrices points(point_count, count, skewed(weights_->depth), scratch.points,
                          scratch.point_offsets);
    const Panels::Panel leader = panels_[panels.begin];
    const Index skipped = leader.group * panels_.inputs * size_of(conv_.dtype);
    const WinogradInputs inputs{static_cast<const char*>(x) + skipped, kZeros, panels_.inputs};
    for (Index tap = 0; tap < conv_.filter.planes.size; ++tap) {
      locate(all, block, tap, places);
      for (Index i = 0; i < count; ++i) {
        kernels.to_points[conv_.dtype == DType::float16](
            inputs, places[i], points.data + points.offsets[i] + tap * panels_.inputs,
            points.pitch);
      }
    }

    const Partition rounds(panels.size(),
                           ceil_div(kChannelsAtOnce, leader.vectors * panels_.lanes));
    for (Index round = 0; round < rounds.parts; ++round) {
      const Range part{panels.begin + rounds[round].begin, panels.begin + rounds[round].end};
      const Panels::Panel last = panels_[part.end - 1];
      const Index first = panels_[part.begin].first_channel;
      const Index channels = last.first_channel + last.channels - first;
      const Matrices products(point_count + 4, count, round_up(channels, panels_.lanes),
                              scratch.products, scratch.product_offsets);
      multiply(all, count, part, points, products);

      const float* const slopes = epilogue.has_slopes ? &weights_->direct.slopes[first] : nullptr;
      const WinogradOutputs outputs{&weights_->bias[first], slopes, first, channels, &epilogue};
      for (Index i = 0; i < count; ++i) {
        const WinogradPlace& place = places[i];
        const unsigned suspects = kernels.from_points(
            outputs, place, products.data + products.offsets[i], products.pitch);
        for (int bit = 0; suspects >> bit; ++bit) {
          if (!(suspects >> bit & 1)) continue;
          mend(x, place.rows.outputs[bit / 2] + place.columns.outputs[bit % 2], part, epilogue);
        }
      }
    }
  }

  const Convolution conv_;
  const Isa& isa_;
  const Axis planes_, rows_, columns_;
  const double cycles_;
  const std::shared_ptr<const WinogradWeights> weights_;
  const Panels& panels_;
  const Gemm direct_;
  std::vector<Tiles> phases_;
  bool cached_;  // Whether a task's weights are few enough to stay in the cache.
};

class WinogradMethod final : public Method {
 public:
  explicit WinogradMethod(const Isa& isa) : Method(isa.winograd_name), isa_(isa) {}

  bool takes_form(const Convolution& conv) const override { return !conv.channels_first; }

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    if (filter.precision == Precision::strict) return false;
    if (filter.transposed && filter.planes.stride > 1) return false;
    bool saves = false;
    for (const Window& window : {filter.rows, filter.columns}) {
      if (window.stride > (filter.transposed && window.dilation == 1 ? kMaxStride : 1))
        return false;
      if (window.size < window.stride || window.size > kMaxWinogradTaps * window.stride)
        return false;
      saves |= window.size > window.stride;
    }
    return saves && filter.group_inputs() >= isa_.lanes &&
           filter.planes.size * filter.group_inputs() <= kMaxInputs &&
           filter.group_outputs() >= isa_.lanes;
  }

  double cycles(const Convolution& conv) const override {
    const auto points = [](const Axis& axis, Index outputs) {
      double sum = 0;
      for (Index first = 0; first < axis.output_step; ++first) {
        const Phase phase(axis, first, outputs);
        sum += double(phase.tiles) * phase.points;
      }
      return sum;
    };
    const Panels panels(conv.filter, 1, isa_.lanes, *isa_.gemm);
    const Axis rows = Axis::rows(conv), columns = Axis::columns(conv);
    const double vectors = double(conv.filter.groups) * panels.vectors.total;
    const double planes = conv.filter.planes.size, depth = planes * panels.inputs;
    const double point =
        vectors * (0.54 * depth + 4) + conv.filter.groups * (5. * depth / isa_.lanes + 6 * planes);
    const double weights = vectors * isa_.lanes * depth * first_point(rows, conv.filter.rows.size) *
                           first_point(columns, conv.filter.columns.size);
    return point * conv.batch * conv.out_depth * points(rows, conv.out_height) *
               points(columns, conv.out_width) +
           0.7 * fetch_cycles(weights);  // Fetching partly overlaps the arithmetic.
  }

  std::shared_ptr<const Packed> repack(const Convolution& conv,
                                       const Constants& weights) const override {
    return std::make_shared<WinogradWeights>(conv, weights, isa_);
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv,
                                            std::shared_ptr<const Packed> weights) const override {
    return std::make_shared<Winograd>(conv, isa_, cycles(conv),
                                      std::static_pointer_cast<const WinogradWeights>(weights));
  }

 private:
  const Isa& isa_;
};

}  // namespace

std::unique_ptr<Method> winograd_method(const Isa& isa) {
  return std::make_unique<WinogradMethod>(isa);
}

}  // namespace mtlconv::cpu
