// Depthwise convolution with large windows and few outputs, as when a filter covers its image.
// Neighbouring outputs then have no loads to share, so each is a dot product of its own, which
// reads inputs and weights in the order that they lie.
#include "cpu/convolution/axis.h"
#include "cpu/convolution/method.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/transpose.h"

namespace mtlconv::cpu {
namespace {

struct DotWeights final : Packed {
  DotWeights(const Filter& filter, const Constants& weights)
      : taps(weights[kTaps].size() * sizeof(float)),
        bias(weights[kBias]),
        slopes(weights[kSlopes]) {
    transpose(weights[kTaps].data(), filter.taps(), taps.host, filter.out_channels,
              filter.out_channels, filter.taps(), sizeof(float));
    slopes.resize(filter.out_channels + kMaxLanes);
  }

  Memory taps;  // rows, columns, channels
  std::vector<float> bias, slopes;
};

// How many neighbouring taps are summed side by side, so that few channels still fill a tile.
Index bundled_taps(const Filter& filter, Index lanes) {
  if (filter.columns.dilation > 1) return 1;
  return std::max<Index>(1, kDotVectors * lanes / filter.out_channels);
}

// Whether the rows of a whole window follow each other in memory.
bool joins_rows(const Convolution& conv) {
  const Filter& filter = conv.filter;
  return filter.columns.size == conv.in_width && filter.columns.dilation == 1 &&
         filter.rows.dilation == 1;
}

// Each output's taps, without those in the padding.
std::vector<Reach> reaches(const Axis& axis, Index outputs) {
  std::vector<Segment> segments;
  for (Index output = 0; output < outputs; ++output) axis.split(output, output + 1, segments);
  return {segments.begin(), segments.end()};
}

class DepthwiseDot final : public Executable {
 public:
  DepthwiseDot(const Convolution& conv, const Isa& isa, double cycles,
               std::shared_ptr<const DotWeights> weights)
      : conv_(conv),
        isa_(isa),
        cycles_(cycles),
        bundle_(bundled_taps(conv.filter, isa.lanes)),
        rows_(reaches(Axis::rows(conv), conv.out_height)),
        columns_(reaches(Axis::columns(conv), conv.out_width)),
        weights_(std::move(weights)) {}

  void run(const void* x, const void* residual, void* y) const override {
    const Epilogue epilogue = make_epilogue(conv_, residual, y);
    const int threads = useful_threads(cycles_ * kSecondsPerCycle);
    const Index count = conv_.batch * conv_.out_height * conv_.out_width;
    const Index channels = conv_.filter.out_channels, tile = kDotVectors * isa_.lanes;
    const double tasks = std::max(cycles_ / kMaxTaskCycles, threads > 1 ? 4. * threads : 1);
    const Partition pixels(count, Index(std::ceil(count / tasks)));
    const Index tiles = ceil_div(channels, tile);
    const Partition blocks(tiles, std::min<Index>(64, std::ceil(tiles * pixels.parts / tasks)));
    parallel_for(pixels.parts * blocks.parts, threads, [&](Index task) {
      const Range block = blocks.next(task), range = pixels.next(task);
      for (Index pixel = range.begin; pixel < range.end; ++pixel) {
        compute(x, pixel, {block.begin * tile, std::min(block.end * tile, channels)}, epilogue);
      }
    });
  }

 private:
  void compute(const void* x, Index pixel, Range block, const Epilogue& epilogue) const {
    const Filter& filter = conv_.filter;
    const Index line = pixel / conv_.out_width, image = line / conv_.out_height;
    const Reach down = rows_[line % conv_.out_height], along = columns_[pixel % conv_.out_width];
    const Index channels = filter.out_channels, width = block.size();
    const Index x_row = conv_.in_width * channels, weight_row = filter.columns.size * channels;
    const bool joined = along.taps == filter.columns.size && joins_rows(conv_);
    const Index run = joined ? Index{down.taps} * along.taps : along.taps;

    thread_local std::vector<float> scratch;
    float* const sums = aligned_scratch(scratch, 2 * bundle_ * width + kMaxLanes);
    Index filled = 0;
    // Leaves the sums of `steps` bundles, of `taps` each, after those that are there.
    const auto add = [&](Index first, Index steps, Index taps) {
      const Index start = image * conv_.image_inputs() + down.input * x_row +
                          (along.input + first) * channels + block.begin;
      const float* const weights = weights_->taps.floats() + down.first_tap * weight_row +
                                   (along.first_tap + first) * channels + block.begin;
      isa_.dot[conv_.dtype == DType::float16](
          {static_cast<const char*>(x) + start * size_of(conv_.dtype),
           weights,
           {joined ? 1 : down.taps, filter.rows.dilation * x_row, weight_row},
           {steps, taps * filter.columns.dilation * channels, taps * channels},
           taps * width,
           sums + filled * width});
      filled += taps;
    };
    const Index rest = run % bundle_;
    if (run >= bundle_) add(0, run / bundle_, bundle_);
    if (rest) add(run - rest, 1, rest);
    if (filled == 0) std::fill_n(sums, width, 0.f);
    while (filled > 1) {
      const Index half = filled / 2;
      filled -= half;
      for (Index i = 0; i < half * width; ++i) sums[i] += sums[filled * width + i];
    }
    for (Index i = 0; i < width; ++i) sums[i] += weights_->bias[block.begin + i];
    const Index offset = pixel * channels;
    isa_.finish(epilogue,
                {sums, width, 1, width, &offset, block.begin, &weights_->slopes[block.begin]});
  }

  const Convolution conv_;
  const Isa& isa_;
  const double cycles_;
  const Index bundle_;
  const std::vector<Reach> rows_, columns_;
  const std::shared_ptr<const DotWeights> weights_;
};

class DepthwiseDotMethod final : public Method {
 public:
  explicit DepthwiseDotMethod(const Isa& isa) : Method(isa.dot_name), isa_(isa) {}

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return filter.depthwise() && !filter.transposed && filter.group_outputs() == 1 &&
           filter.padding_mode == PaddingMode::zeros && conv.is_dense() &&
           conv.out_height * conv.out_width <= filter.taps();
  }

  double cycles(const Convolution& conv) const override {
    const Index channels = conv.filter.out_channels, lanes = isa_.lanes;
    const double pixels = double(conv.out_height) * conv.out_width;
    const double row_links = Axis::rows(conv).links(conv.out_height);
    const double rows = joins_rows(conv) && conv.pad_left == 0 ? 1 : row_links / conv.out_height;
    const double run = row_links * Axis::columns(conv).links(conv.out_width) / pixels / rows;
    const double bundle = std::min<double>(run, bundled_taps(conv.filter, lanes));
    // Each multiply takes two loads, and fewer than four sums wait for each other.
    const double step = 1.2 * std::max(4., std::ceil(bundle * channels / lanes));
    const double sums = bundle * channels / 2 + 15 * std::log2(bundle + 1);
    return conv.batch * pixels * (rows * std::ceil(run / bundle) * step + sums + 150);
  }

  std::shared_ptr<const Packed> repack(const Convolution& conv,
                                       const Constants& weights) const override {
    return std::make_shared<DotWeights>(conv.filter, weights);
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv,
                                            std::shared_ptr<const Packed> weights) const override {
    return std::make_shared<DepthwiseDot>(conv, isa_, cycles(conv),
                                          std::static_pointer_cast<const DotWeights>(weights));
  }

 private:
  const Isa& isa_;
};

}  // namespace

std::unique_ptr<Method> depthwise_dot_method(const Isa& isa) {
  return std::make_unique<DepthwiseDotMethod>(isa);
}

}  // namespace mtlconv::cpu
