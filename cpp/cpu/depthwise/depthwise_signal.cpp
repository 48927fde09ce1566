// Depthwise convolution of signals that each lie in one piece, as (N, C, L) has them. A stretch of
// a signal is staged as float32 with its padding, in one run for each strand of taps, so that every
// tap reads neighbouring inputs for neighbouring outputs.
#include <cstring>

#include "base/elements.h"
#include "cpu/depthwise/bundles.h"

namespace mtlconv::cpu {
namespace {

struct SignalWeights final : Packed {
  Constants values;
};

// How the inputs of `count` outputs lie once they are staged.
struct SignalStage {
  SignalStage(const Direction& along, Index count)
      : strands(along.strands_among(count)),
        runs(strands.count(along.taps)),
        halo((strands.length(0, along.taps) - 1) * strands.apart),
        pitch(count + halo) {}

  Strands strands;
  Index runs, halo, pitch;
};

// The outputs of a stretch: few enough for the first-level cache, but more than their halo.
Partition stretches_of(const Direction& along) {
  constexpr Index kStageFloats = 4096;
  const SignalStage stage(along, std::min(along.outputs, kStageFloats));
  const Index fitting =
      std::max({kStageFloats / stage.runs, Index{128}, std::min(stage.halo, 4 * kStageFloats)});
  return {along.outputs, fitting};
}

class DepthwiseSignal final : public Executable {
 public:
  DepthwiseSignal(const Convolution& conv, const Isa& isa, double cycles,
                  std::shared_ptr<const SignalWeights> weights)
      : conv_(conv),
        isa_(isa),
        along_(conv, false),
        stretches_(stretches_of(along_)),
        stage_(along_, stretches_[0].size()),
        cycles_(cycles),
        weights_(std::move(weights)) {
    const auto [stride, apart] = stage_.strands;
    for (Index tap = 0; tap < along_.taps; ++tap) {
      offsets_.push_back(tap % stride * stage_.pitch + tap / stride * apart);
      adjacent_ = adjacent_ && offsets_.back() == tap;
    }
  }

  void run(const void* x, const void* residual, void* y) const override {
    const Epilogue epilogue = make_epilogue(conv_, residual, y);
    const Index count = conv_.batch * conv_.filter.in_channels * stretches_.parts;
    parallel_ranges(count, cycles_ * kSecondsPerCycle, [&](Range range) {
      const Index longest = stretches_[0].size() + kMaxLanes;
      float* const staged = scratch_floats(0, stage_.runs * stage_.pitch + kMaxLanes);
      float *const sums = scratch_floats(1, longest), *const slopes = scratch_floats(2, longest);
      for (Index task = range.begin; task < range.end; ++task) {
        Index signal = task;
        const Range stretch = stretches_.next(signal);
        stage(static_cast<const char*>(x) + signal * conv_.in_width * size_of(conv_.dtype), stretch,
              staged);
        const Index end =
            signal * conv_.in_width + std::min(stretch.end * along_.axis.input_step, along_.inputs);
        const std::uintptr_t next = std::uintptr_t(x) + end * size_of(conv_.dtype);
        const Index multiplier = conv_.filter.group_outputs();
        for (Index output = signal * multiplier; output < (signal + 1) * multiplier; ++output) {
          filter(staged, output, stretch, epilogue, sums, slopes, next);
        }
      }
    });
  }

 private:
  void stage(const char* signal, Range stretch, float* to) const {
    const Axis& axis = along_.axis;
    const Index step = axis.input_step, size = size_of(conv_.dtype);
    const Index count = stretch.size() + stage_.halo;
    const auto value = [&](Index source) {
      return source < 0 ? 0.f : element(signal, conv_.dtype, source);
    };
    for (Index run = 0; run < stage_.runs; ++run, to += stage_.pitch) {
      const Index start = axis.reach(stretch.begin).input + run * axis.tap_step;
      const Index begin = std::clamp<Index>(ceil_div(-start, step), 0, count);
      const Index end = std::clamp(ceil_div(along_.inputs - start, step), begin, count);
      for (const Range padding : {Range{0, begin}, Range{end, count}}) {
        if (conv_.filter.padding_mode == PaddingMode::zeros) {
          std::fill_n(to + padding.begin, padding.size(), 0.f);
          continue;
        }
        for (Index i = padding.begin; i < padding.end; ++i)
          to[i] = value(axis.source(start + i * step));
      }
      if (begin == end) continue;
      const char* const first = signal + (start + begin * step) * size;
      if (step > 1 && conv_.dtype == DType::float32) {
        const float* const values = reinterpret_cast<const float*>(first);
        for (Index i = 0; i < end - begin; ++i) to[begin + i] = values[i * step];
      } else if (step > 1) {
        for (Index i = begin; i < end; ++i) to[i] = value(start + i * step);
      } else if (conv_.dtype == DType::float16) {
        isa_.widen(reinterpret_cast<const std::uint16_t*>(first), to + begin, end - begin);
      } else {
        std::memcpy(to + begin, first, (end - begin) * size);
      }
    }
  }

  void filter(const float* staged, Index signal, Range stretch, const Epilogue& epilogue,
              float* sums, float* slopes, std::uintptr_t next) const {
    const Constants& weights = weights_->values;
    const Index channel = signal % conv_.filter.out_channels, count = stretch.size();
    const Index offset = signal * conv_.out_width + stretch.begin;
    SignalArguments a = {staged,
                         offsets_.data(),
                         &weights[kTaps][channel * along_.taps],
                         along_.taps,
                         count,
                         adjacent_,
                         weights[kBias][channel],
                         -INFINITY,
                         INFINITY,
                         sums,
                         next};
    if (epilogue.only_clamps && !epilogue.half) {
      a.low = epilogue.low, a.high = epilogue.high, a.y = static_cast<float*>(epilogue.y) + offset;
      return isa_.filter_signal(a);
    }
    isa_.filter_signal(a);
    if (epilogue.has_slopes) std::fill_n(slopes, count, weights[kSlopes][channel]);
    isa_.finish(epilogue, {sums, count, 1, count, &offset, 0, slopes});
  }

  const Convolution conv_;
  const Isa& isa_;
  const Direction along_;
  const Partition stretches_;
  const SignalStage stage_;
  const double cycles_;
  const std::shared_ptr<const SignalWeights> weights_;
  std::vector<Index> offsets_;  // Of each tap in the stage.
  bool adjacent_ = true;
};

class DepthwiseSignalMethod final : public Method {
 public:
  explicit DepthwiseSignalMethod(const Isa& isa) : Method(isa.signal_name), isa_(isa) {}

  bool takes_form(const Convolution& conv) const override { return conv.has_form(Form::signals); }
  bool supports(const Convolution&) const override { return true; }

  double cycles(const Convolution& conv) const override {
    const Direction along(conv, false);
    const Partition stretches = stretches_of(along);
    const SignalStage stage(along, stretches[0].size());
    const double staging =
        stage.runs * (40 + stage.pitch * (along.axis.input_step > 1 ? 2 : 2. / isa_.lanes));
    // A load mostly spans two cache lines. This counts one a multiply, though long filters share.
    const double vectors = std::max<Index>(ceil_div<Index>(stretches[0].size(), isa_.lanes), 4);
    return double(conv.batch) * conv.filter.in_channels * stretches.parts *
           (staging + conv.filter.group_outputs() * (40 + vectors * (0.9 * along.taps + 2)));
  }

  std::shared_ptr<const Packed> repack(const Convolution&,
                                       const Constants& weights) const override {
    auto packed = std::make_shared<SignalWeights>();
    packed->values = weights;
    return packed;
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv,
                                            std::shared_ptr<const Packed> weights) const override {
    return std::make_shared<DepthwiseSignal>(
        conv, isa_, cycles(conv), std::static_pointer_cast<const SignalWeights>(weights));
  }

 private:
  const Isa& isa_;
};

}  // namespace

std::unique_ptr<Method> depthwise_signal_method(const Isa& isa) {
  return std::make_unique<DepthwiseSignalMethod>(isa);
}

}  // namespace mtlconv::cpu
