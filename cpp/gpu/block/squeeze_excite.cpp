#include <cmath>

#include "base/elements.h"
#include "gpu/convolution/kernel.h"
#include "ops/block.h"

namespace mtlconv::gpu {

#include "shaders/block/squeeze_excite.h"

namespace {

class SqueezeExcite final : public Shader {
 public:
  SqueezeExcite()
      : Shader(typeid(Block), "squeeze_excite", "squeeze", {EXCITE_THREADS, EXCITE_SLOTS}) {}

  int build(const Operation& op) const override {
    return std::min(pipeline(op)->max_threads, second_pipeline(op)->max_threads);
  }

  void offer(const Operation& op, Choices& choices) const override {
    for (const int splits : {1, 2, 4, 8, 16, 32, 64}) {
      if (!can_run(op.as<Block>(), splits)) return;
      const auto [first, second] = launches(op.as<Block>(), splits);
      // No other kernel's packing has this number.
      choices.push_back({this, first.seconds + second.seconds, -1, EXCITE_THREADS, splits});
    }
  }

  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& all, const Choice&,
                                     Encoder& encoder) const override {
    auto packed = std::make_shared<Packed>();
    std::vector<float> bias;
    for (const int index : {1, 0}) {
      const Constants own = Block::layer_constants(all, index);
      const auto taps = pack_taps(Packing::side_by_side, op.as<Block>().layer(index), own[kTaps]);
      packed->buffers.push_back(encoder.constant(stored_as(taps, op.dtype)));
      for (const float value : pack_bias(Packing::side_by_side, own)) bias.push_back(value);
    }
    packed->buffers.push_back(encoder.constant(bias));
    return packed;
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override {
    const auto [first, second] = launches(op.as<Block>(), choice.splits);
    const auto& constants = packed->buffers;
    Program program;
    const Binding parts = program.add_scratch(sizeof(float) * first.groups * first.p.second.pitch);
    program.add({pipeline(op),
                 {Binding::input(0), constants[1], parts},
                 bytes_of(first.p),
                 uint(first.groups),
                 EXCITE_THREADS,
                 first.seconds});
    program.add({second_pipeline(op),
                 {parts, constants[0], constants[2], Binding::output()},
                 bytes_of(second.p),
                 uint(second.groups),
                 EXCITE_THREADS,
                 second.seconds});
    return program;
  }

  std::optional<Paths> paths(const Operation& op, const Choice& choice) const override {
    if (!can_run(op.as<Block>(), choice.splits)) return {};
    const auto [first, second] = launches(op.as<Block>(), choice.splits);
    return Paths{choice.splits > 1,
                 first.p.pixels % first.p.split_pixels != 0,
                 tiling(first.p.channels, 4 * first.p.first.vectors.value),
                 tiling(second.p.channels, 4 * second.p.second.vectors.value),
                 first.p.split_pixels > 8 * first.p.first.teams,
                 first.p.second.teams > 1,
                 second.p.hidden > 8 * second.p.second.teams,
                 second.p.first.teams > 1};
  }

 private:
  static constexpr int64_t kBlockVectors = 16, kMostTeams = 32;

  struct Pass {
    ExciteParams p;
    int64_t groups;
    double seconds;
  };

  std::shared_ptr<const Pipeline> second_pipeline(const Operation& op) const {
    return backend->pipeline(family, std::string("excite") + type_of(op.dtype).suffix);
  }

  bool can_run(const Block& block, int splits) const {
    if (block.averaged == 0 || block.layers.size() != 2 || block.has_residual()) return false;
    const Convolution first = block.layer(0), second = block.layer(1);
    const Filter& inner = first.filter;
    const auto fits = [&](const Convolution& conv) {
      return conv.is_pointwise() &&
             1. * conv.filter.in_channels * conv.filter.out_channels < kElementLimit / 16;
    };
    const double parts = splits * (inner.in_channels / 32. + 1), pitch = double(first.x_pitch());
    const double largest = std::max({pitch * double(block.averaged), parts * 4 * EXCITE_THREADS,
                                     8. * second.y_pitch() + EXCITE_THREADS});
    // Each split needs pixels of its own.
    return fits(first) && fits(second) && first.x_alignment() % 4 == 0 && !inner.has_slopes &&
           inner.smooth != Smooth::tanh && (inner.smooth == Smooth::none || !inner.clamps()) &&
           inner.out_channels <= 4 * EXCITE_THREADS &&
           smooth_seconds(*this, second, Smoothing::in_loop) == 0 &&
           (splits == 1 || block.averaged >= int64_t{splits} * splits) &&
           double(block.batch) * largest < kElementLimit;
  }

  static RowSum row_sum(int64_t vectors, int64_t turns, int64_t pitch) {
    return {divisor(vectors), uint(std::min({EXCITE_THREADS / vectors, turns, kMostTeams})),
            uint(pitch)};
  }

  std::pair<Pass, Pass> launches(const Block& block, int splits) const {
    const Convolution first = block.layer(0), second = block.layer(1);
    const int64_t hidden = first.filter.out_channels, hidden_pitch = channel_pitch(hidden);
    // Returns a block's vectors.
    const auto share = [](ExciteParams& p, int64_t channels) {
      const int64_t vectors = channel_pitch(channels) / 4;
      p.channels = uint(channels), p.blocks = divisor(ceil_div(vectors, kBlockVectors));
      return ceil_div<int64_t>(vectors, p.blocks.value);
    };
    ExciteParams a = {};
    a.hidden = uint(hidden);
    ExciteParams b = a;

    a.splits = divisor(splits);
    a.pixels = uint(block.averaged), a.split_pixels = ceil_div<uint>(a.pixels, splits);
    a.first = row_sum(share(a, first.filter.in_channels), a.split_pixels, first.x_pitch());
    a.second = row_sum(hidden_pitch / 4, a.first.vectors.value, hidden_pitch);

    b.parts = a.blocks.value * splits;
    b.first = row_sum(hidden_pitch / 4, ceil_div(b.parts, 4u), hidden_pitch);
    b.second = row_sum(share(b, second.filter.out_channels), hidden_pitch / 4,
                       channel_pitch(second.filter.out_channels));
    b.first_hidden_bias = b.second.pitch * (1 + second.filter.has_slopes);
    b.y_pitch = uint(second.y_pitch());
    b.inner = {first.filter.low, first.filter.high, uint(first.filter.smooth)};
    b.epilogue = epilogue_params(second);

    const auto pass = [&](const ExciteParams& p, int64_t groups, double rows, double weights,
                          double bytes) {
      const double turns =
          std::ceil(rows / p.first.teams / 8) + std::ceil(weights / p.second.teams / 8);
      Work work;
      work.instructions = 90 + 90 * turns;
      work.near_bytes = work.far_bytes =
          (rows * p.first.vectors.value + weights * p.second.vectors.value) * 4 *
          double(size_of(block.dtype)) / EXCITE_THREADS;
      work.round_trips = 0.6 + turns * 0.7 + (p.first.teams + p.second.teams) / 50.0;
      work.registers = 48;
      const Grid grid = {double(groups), EXCITE_THREADS, EXCITE_SLOTS * 16,
                         bytes * backend->machine.uncached_share, block.dtype};
      return Pass{p, groups, estimate_seconds(backend->machine, grid, work)};
    };
    return {
        pass(a, block.batch * b.parts, a.split_pixels, 4. * a.first.vectors.value, block.bytes()),
        pass(b, block.batch * b.blocks.value, b.parts, double(hidden), second.bytes())};
  }
};

}  // namespace

void add_squeeze_excite(GpuBackend& backend) { backend.add<SqueezeExcite>(); }

}  // namespace mtlconv::gpu
