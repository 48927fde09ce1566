#include "gpu/dense/winograd_shader.h"

namespace mtlconv::gpu {

#include "shaders/dense/winograd_fused.h"

namespace {

struct FusedBlock : Variant {
  DType dtype;
  int tiles, outputs, width, splits, depth, ahead;
};

class WinogradFused final : public WinogradShader {
 public:
  explicit WinogradFused(FusedBlock block)
      : WinogradShader("winograd_fused", block.name, kWinograd4,
                       {FUSED_THREADS(block.width, block.outputs, block.splits),
                        FUSED_SLOTS(block.tiles, block.outputs, block.splits, block.depth), true,
                        block.platforms},
                       block.form),
        block_(block) {}

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override {
    const auto& conv = op.as<Convolution>();
    WinogradParams p = params(conv);
    p.tiles = divisor(tiles_in(conv));
    p.tile_blocks = divisor(ceil_div<int64_t>(tiles_in(conv), block_.tiles));
    p.column_blocks = divisor(column_blocks(conv.filter));
    p.block_weights = uint(block_weights(conv.filter));
    const auto& constants = packed->buffers;
    const Binding y = Binding::output(),
                  residual = conv.has_residual ? Binding::input(1) : Binding();
    Program program;
    program.add({pipeline(op),
                 {Binding::input(0), constants[kTaps], constants[kBias], residual, y,
                  constants[kTransformed]},
                 bytes_of(p),
                 uint(groups_in(conv)),
                 uint(needs.threads),
                 choice.seconds});
    add_smooth_pass(program, *this, conv, Smoothing::swishes, y);
    return program;
  }

 private:
  bool can_run(const Convolution& conv) const override {
    return conv.dtype == block_.dtype && WinogradShader::can_run(conv) &&
           groups_in(conv) < kElementLimit / needs.threads;
  }

  int column_blocks(const Filter& filter) const {
    return ceil_div(filter.group_outputs(), block_.outputs);
  }

  // Those that one threadgroup reads.
  int64_t block_weights(const Filter& filter) const {
    return int64_t{points_} * block_.outputs * round_up(product_depth(filter), block_.depth);
  }

  double packed_weights(const Filter& filter) const override {
    return 1. * filter.groups * column_blocks(filter) * double(block_weights(filter));
  }

  int64_t groups_in(const Convolution& conv) const {
    return conv.filter.groups * ceil_div<int64_t>(tiles_in(conv), block_.tiles) *
           column_blocks(conv.filter);
  }

  Paths own_paths(const Convolution& conv) const override {
    return {tiling(tiles_in(conv), block_.tiles), tiling(product_depth(conv.filter), block_.depth),
            tiling(conv.filter.group_outputs(), block_.outputs)};
  }

  // As [group][block of outputs][step][a thread's output][thread][4 inputs], padded with zeros.
  std::vector<float> reordered(const Filter& filter, std::vector<float> weights) const override {
    const int inputs = product_depth(filter), outputs = filter.group_outputs();
    const int lanes = block_.outputs / block_.width, step_inputs = 4 * block_.splits;
    const int64_t blocks = column_blocks(filter), size = block_weights(filter);
    std::vector<float> ordered(filter.groups * blocks * size);
    CopyProgress progress;
    for (int64_t matrix = 0; matrix < int64_t{points_} * filter.groups; ++matrix) {
      const int64_t point = matrix / filter.groups, group = matrix % filter.groups;
      for (int i = 0; i < inputs; ++i) {
        progress.add(outputs);
        const float* row = &weights[(matrix * channel_pitch(inputs) + i) * channel_pitch(outputs)];
        const int64_t first_thread = (point * block_.splits + i % step_inputs / 4) * lanes;
        for (int o = 0; o < outputs; ++o) {
          const int64_t turn = i / step_inputs * block_.width + o % block_.width;
          const int64_t slot = turn * needs.threads + first_thread + o / block_.width % lanes;
          ordered[(group * blocks + o / block_.outputs) * size + slot * 4 + i % 4] = row[o];
        }
      }
    }
    return ordered;
  }

  int order() const override {
    return ((block_.outputs * 16 + block_.width) * 16 + block_.splits) * 256 + block_.depth;
  }

  double seconds(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    const bool on_apple = backend->limits().platform == Platforms::apple;
    const double threads = needs.threads, size = double(size_of(conv.dtype));
    const double turns = ceil_div(product_depth(filter), block_.depth);
    const double steps = turns * block_.depth / 4 / block_.splits,
                 sums = block_.tiles * block_.width;
    // Transforms of one channel of a tile, for each thread.
    const double inputs = turns * block_.tiles * block_.depth / threads;
    const double outputs = block_.tiles * block_.outputs / threads;
    const double weight_bytes = steps * block_.width * 16;

    Work work;
    work.instructions = 154 + inputs * 610 + outputs * (530 + 72 * block_.splits) +
                        steps * (sums * (on_apple ? 4 : 3.25) + block_.tiles + block_.width);
    work.near_bytes = steps * block_.tiles * (on_apple ? 16 : 5.8) + weight_bytes + inputs * 288 +
                      4 * (sums + outputs * points_ * block_.splits);
    work.far_bytes = weight_bytes * (on_apple ? 1 : 0.54) + (inputs + outputs) * 16 * size;
    work.round_trips =
        on_apple ? 1 + turns * side_ + steps / 4 : 1.6 + 0.92 * turns + 0.14 * steps / block_.ahead;
    work.registers = std::min(110 + sums + 4 * block_.width * block_.ahead,
                              backend->machine.registers / round_up(needs.threads, 128));
    if (const M1Code* code = on_apple ? m1_code(entry(conv)) : nullptr) {
      work.registers = code->registers;
      work.code_bytes = code->bytes;
    }
    const double bytes = size * double(conv.batch * (conv.image_inputs() + conv.image_outputs())) +
                         sizeof(float) * packed_weights(filter);
    return estimate_seconds(
        backend->machine,
        {double(groups_in(conv)), needs.threads, needs.slots * 16, bytes, DType::float32}, work);
  }

  const FusedBlock block_;
};

}  // namespace

void add_winograd_fused(GpuBackend& backend) {
#define FUSED_VARIANT(name, platforms, T, ...) \
  VARIANT(name, platforms, dtype_named(#T), __VA_ARGS__)
  for (const FusedBlock& block :
       std::initializer_list<FusedBlock>{WINOGRAD_FUSED_VARIANTS(FUSED_VARIANT)}) {
    backend.add<WinogradFused>(block);
  }
  for (FusedBlock block :
       std::initializer_list<FusedBlock>{WINOGRAD_FUSED_VOLUME_VARIANTS(FUSED_VARIANT)}) {
    block.form = Form::volumes;
    backend.add<WinogradFused>(block);
  }
}

}  // namespace mtlconv::gpu
