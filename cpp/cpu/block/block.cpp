// Which blocks the CPU runs, and how long they should take. Each layer has the method that it would
// have alone, so the result has the same bits.
#include "cpu/block/block_walk.h"

namespace mtlconv::cpu {
namespace {

using Methods = std::vector<const Method*>;

struct BlockWeights final : Packed {
  std::vector<std::shared_ptr<const Packed>> layers;
};

// To write a value and read it again, beyond what that costs in the second-level cache. A layer's
// own estimate leaves this out, as it is the same for every method.
double spill_cycles(double bytes, int threads) {
  const double between_cores = threads > 1 ? 0.1 * bytes : 0;  // Layers share work out differently.
  return between_cores + (bytes > threads * 256e3 ? 0.025 * bytes : 0) +
         0.2 * std::max(0., bytes - 6e6);
}

class BlockKernel final : public Kernel {
 public:
  BlockKernel(const Isa& isa, Methods methods)
      : Kernel(typeid(Block), "block"), isa_(isa), methods_(std::move(methods)) {}

  void offer(const Operation& op, Choices& choices) const override {
    const auto& block = op.as<Block>();
    if (block.averaged > 0 || (block.has_gates && !block.input_slices[0].is_dense())) return;
    const Bands bands(block);
    for (std::size_t i = bands.first_held; i < block.layers.size(); ++i) {
      // Other padding may come from any row.
      if (block.layers[i].filter.padding_mode != PaddingMode::zeros) return;
    }
    if (bands.held_bytes > kMostHeldBytes) return;
    const Layers layers = choose(block);
    if (layers.methods.empty()) return;
    // A task is at least a row, and sees no interrupt.
    if (layers.total / block.batch / block.layers.back().out_height > kMaxTaskCycles) return;
    choices.push_back({this, seconds(block, bands, layers), layers.packing});
  }

  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& weights, const Choice&,
                                     Encoder&) const override {
    const auto& block = op.as<Block>();
    auto packed = std::make_shared<BlockWeights>();
    for (const Method* method : choose(block).methods) {
      const std::size_t i = packed->layers.size();
      packed->layers.push_back(method->repack(block.layer(i), Block::layer_constants(weights, i)));
    }
    return packed;
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override {
    const auto& block = op.as<Block>();
    const Layers layers = choose(block);
    const Bands bands(block);
    std::vector<std::shared_ptr<const Banded>> ready;
    for (std::size_t i = 0; i < block.layers.size(); ++i) {
      const auto& weights = static_cast<const BlockWeights&>(*packed).layers[i];
      ready.push_back(std::static_pointer_cast<const Banded>(
          layers.methods[i]->prepare(bands.layers[i], weights)));
    }
    const auto walk = std::make_shared<const BlockWalk>(block, bands, isa_, layers.total, ready);
    return program_of(choice,
                      {Binding::input(0), block.has_gates ? Binding::input(1) : Binding(),
                       block.has_residual() ? Binding::input(block.residual_input()) : Binding(),
                       Binding::output()},
                      [walk](const Addresses& at) { walk->run(at); });
  }

 private:
  static constexpr double kMostHeldBytes = 4 << 20;

  struct Layers {
    Methods methods;  // None, unless all are banded.
    std::vector<double> cycles;
    double total = 0;
    int packing = 0;
  };

  Layers choose(const Block& block) const {
    Layers layers;
    for (std::size_t i = 0; i < block.layers.size(); ++i) {
      const Convolution conv = block.layer(i);
      const Method* best = nullptr;
      double least = INFINITY;
      for (const Method* method : methods_) {
        const double cycles =
            method->takes_form(conv) && method->supports(conv) ? method->cycles(conv) : INFINITY;
        if (cycles < least) best = method, least = cycles;
      }
      if (!best || !best->is_banded()) return {};
      layers.methods.push_back(best), layers.cycles.push_back(least), layers.total += least;
      layers.packing = layers.packing * 2 * int(methods_.size()) + best->packing(conv);
    }
    return layers;
  }

  double seconds(const Block& block, const Bands& bands, const Layers& layers) const {
    constexpr double kLaunchCycles = 500;
    const int threads = useful_threads(layers.total * kSecondsPerCycle);
    const std::size_t count = block.layers.size();
    // The longest strip, away from the image's edges.
    const Partition strips = bands.strips(layers.total, threads);
    const Index height = strips[0].size(), tasks = block.batch * strips.parts;
    const auto needed = bands.needed(Range{0, height} + (strips.total - height) / 2);
    const double band_count = double(ceil_div(height, bands.height));

    double strip = bands.stages_residual * 0.04 * height * bands.row_bytes[count], saved = 0;
    if (block.has_gates) strip += 0.5 * needed[0].size() * bands.row_bytes[0] / isa_.lanes;
    for (std::size_t i = 0; i < count; ++i) {
      const Convolution& conv = bands.layers[i];
      const double row = layers.cycles[i] / block.batch / conv.out_height;
      const double weights =
          1. * conv.filter.out_channels * conv.filter.taps() * conv.filter.group_inputs();
      // Each further band costs about a third of a row, and each further task fetches the weights.
      strip += row * (needed[i + 1].size() + (band_count - 1. / strips.parts) / 3) +
               fetch_cycles(weights) * (1 - 1. / tasks);
      if (i < bands.first_held) continue;
      saved += spill_cycles(1. * block.batch * conv.in_height * bands.row_bytes[i], threads) +
               kLaunchCycles;
    }
    // As if every thread were busy until the last strip is done.
    const double cycles = strip * round_up<Index>(tasks, threads);
    return threaded_seconds(std::max(cycles - saved, cycles / 2) * kSecondsPerCycle);
  }

  const Isa& isa_;
  const Methods methods_;
};

}  // namespace

void add_block(Kernels& kernels, const std::vector<const Isa*>& isas) {
  Methods methods;
  for (const auto& kernel : kernels) {
    if (kernel->kind == typeid(Convolution))
      methods.push_back(static_cast<const Method*>(&*kernel));
  }
  kernels.push_back(std::make_unique<BlockKernel>(*isas[0], std::move(methods)));
}

}  // namespace mtlconv::cpu
