#include <cmath>

#include "base/elements.h"
#include "gpu/dense/half_tile.h"
#include "ops/block.h"

namespace mtlconv::gpu {

#include "shaders/block/block_matrix.h"

namespace {

struct BlockVariant : Variant {
  bool projects;
  int taps, stride, bm, bn, bk, ks, wm, wn, stages, crop;
  DType dtype;
  int size = int(size_of(dtype));

  bool expands() const { return ks > 0; }
  int threads() const { return 32 * wm * wn; }
  int slots() const {
    return BLOCK_SLOTS(on_apple, size, taps, stride, bm, bn, bk, ks, wm, wn, stages, crop);
  }
};

// A block's layers by their roles. The last is also one of the others, or the projection.
struct Roles {
  Convolution first, depthwise, last;
  int64_t hidden() const { return depthwise.filter.out_channels; }
  // Whether the residual lies as the output does, as the packed stores and sum_splits need.
  bool residual_is_alike;
};

class BlockMatrix final : public Shader {
 public:
  explicit BlockMatrix(BlockVariant variant)
      : Shader(typeid(Block), "block_matrix", variant.name,
               {variant.threads(), variant.slots(), true, variant.platforms}),
        v_(variant) {}

  void offer(const Operation& op, Choices& choices) const override {
    const auto roles = roles_of(op.as<Block>());
    if (!roles) return;
    for (const int splits : kSplitChoices) {
      if (splits > most_splits(*roles)) break;
      choices.push_back(
          {this, seconds(op.as<Block>(), *roles, splits), packing(), needs.threads, splits});
    }
  }

  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& all, const Choice&,
                                     Encoder& encoder) const override {
    const auto& block = op.as<Block>();
    const Roles roles = *roles_of(block);
    const Constants first = Block::layer_constants(all, 0);
    const Constants depthwise = Block::layer_constants(all, v_.expands());
    std::vector<float> matrices, floats;
    if (v_.projects) {
      const Constants last = Block::layer_constants(all, block.layers.size() - 1);
      matrices = pack_taps(Packing::matrices, roles.last, last[kTaps]);
      floats = pack_bias(Packing::matrices, last);
    }
    if (v_.expands()) {
      const std::vector<float> expansion = pack_taps(Packing::matrices, roles.first, first[kTaps]);
      matrices.insert(matrices.end(), expansion.begin(), expansion.end());
    }
    const int taps = v_.taps * v_.taps, record = 4 * BLOCK_RECORD_SLOTS(v_.taps, v_.bk);
    const std::size_t start = floats.size();
    floats.resize(start + chunks_of(roles) * record);
    for (int64_t c = 0; c < roles.hidden(); ++c) {
      float* const own = &floats[start + c / v_.bk * record + c % v_.bk];
      for (int tap = 0; tap < taps; ++tap) own[tap * v_.bk] = depthwise[kTaps][c * taps + tap];
      own[taps * v_.bk] = depthwise[kBias][c];
      if (v_.expands()) own[(taps + 1) * v_.bk] = first[kBias][c];
    }
    auto packed = std::make_shared<Packed>();
    packed->buffers = {encoder.constant(stored_as(matrices, op.dtype)), encoder.constant(floats)};
    return packed;
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override {
    const auto& block = op.as<Block>();
    const Roles roles = *roles_of(block);
    const BlockParams p = params(block, roles, choice.splits);
    const Binding &bias = packed->buffers[1], y = Binding::output();
    const Binding residual = block.has_residual() ? Binding::input(1) : Binding();
    Program program;
    const Binding partials =
        choice.splits > 1 ? program.add_scratch(sizeof(float) * choice.splits * p.grid.split_size)
                          : Binding();
    program.add({pipeline(op),
                 {Binding::input(0), packed->buffers[0], bias, residual, y, partials},
                 bytes_of(p),
                 uint(groups_in(p.grid, p.gemm.M, v_.bm)),
                 uint(needs.threads),
                 choice.seconds});
    if (choice.splits > 1)
      program.add(sum_step(*this, first_pass(roles.last, smoothing(), backend->limits()),
                           choice.splits, {partials, bias, residual, y}));
    if (v_.projects) add_smooth_pass(program, *this, roles.last, smoothing(), y);
    return program;
  }

  std::optional<Paths> paths(const Operation& op, const Choice& choice) const override {
    const auto roles = roles_of(op.as<Block>());
    if (!roles || choice.splits > most_splits(*roles)) return {};
    const BlockParams p = params(op.as<Block>(), *roles, choice.splits);
    const int64_t inputs = roles->first.filter.in_channels;
    return Paths{tiling(roles->last.out_height, v_.bm / BLOCK_WIDTH),
                 tiling(roles->last.out_width, BLOCK_WIDTH),
                 tiling(roles->hidden(), v_.bk),
                 chunks_of(*roles) > choice.splits,
                 choice.splits > 1,
                 choice.splits > 8,
                 v_.expands() ? tiling(inputs, v_.ks) + 4 * (inputs > v_.ks * v_.stages) : 0,
                 v_.projects ? tiling(p.gemm.N, v_.bn) + (p.gemm.N - 1) % v_.bn / 8 * 4 : 0,
                 int64_t{roles->depthwise.in_height} * v_.crop > 64,  // A second band.
                 p.grid.packed_size,
                 p.epilogue.aligned,
                 roles->residual_is_alike};
  }

 private:
  // The records follow BK, and no other kernel's number is as large.
  int packing() const { return 100 + v_.bk + v_.expands(); }
  // Apple's build has no room for more: see store_tile().
  Smoothing smoothing() const { return v_.on_apple ? Smoothing::none : Smoothing::in_loop; }
  int64_t chunks_of(const Roles& roles) const { return ceil_div<int64_t>(roles.hidden(), v_.bk); }

  int most_splits(const Roles& roles) const {
    if (!v_.projects || !roles.residual_is_alike) return 1;
    return int(std::clamp<double>(most_partial_sums(roles.last), 1, double(chunks_of(roles))));
  }

  static bool suits_inner(const Convolution& conv) {
    const Filter& filter = conv.filter;
    const bool swishes = filter.smooth == Smooth::silu || filter.smooth == Smooth::hardswish;
    return !conv.has_residual && !filter.has_slopes &&
           (filter.smooth == Smooth::none || (swishes && !filter.clamps()));
  }

  // Whether the crop holds all that any tile's patch has of the image.
  bool fits_crop(const Convolution& conv) const {
    const auto fits = [&](int64_t inputs, int outputs, int64_t pad, int tile, int room) {
      const int span = BLOCK_SPAN(tile, v_.taps, v_.stride);
      // No tile before the last that starts in the padding has more, and none after the next.
      const int64_t step = tile * v_.stride, last = ceil_div(outputs, tile) - 1;
      for (const int64_t index : {pad / step, pad / step + 1}) {
        const int64_t first = std::min(index, last) * step - pad;
        if (std::min(first + span, inputs) - std::max<int64_t>(first, 0) > room) return false;
      }
      return true;
    };
    const int rows = BLOCK_ROWS(v_.taps, v_.stride, v_.bm, v_.ks, v_.crop);
    return fits(conv.in_height, conv.out_height, conv.pad_top, v_.bm / BLOCK_WIDTH,
                rows / v_.crop) &&
           fits(conv.in_width, conv.out_width, conv.pad_left, BLOCK_WIDTH, v_.crop);
  }

  std::optional<Roles> roles_of(const Block& block) const {
    if (block.dtype != v_.dtype || block.has_gates || block.averaged > 0 ||
        int(block.layers.size()) != 1 + v_.expands() + v_.projects) {
      return {};
    }
    const Filter& filter = block.layers[v_.expands()].filter;
    if (filter.transposed || !filter.depthwise() || filter.group_outputs() > 1 ||
        filter.padding_mode != PaddingMode::zeros || !is_plain(filter.rows, v_.taps, v_.stride) ||
        !is_plain(filter.columns, v_.taps, v_.stride)) {
      return {};
    }
    const Slice slice = block.input_slices[1], zeros = block.residual_zeros;
    Roles roles = {block.layer(0), block.layer(v_.expands()), block.layer(block.layers.size() - 1),
                   !block.has_residual() ||
                       (zeros.is_dense() && slice.pitch(0) == block.output_slice.pitch(0))};
    // Only for its alignment.
    roles.last.input_slices[1] = {
        std::gcd(std::gcd(slice.before, slice.after), std::gcd(zeros.before, zeros.after)), 0};
    if (!suits_inner(roles.depthwise) || !has_headroom(roles.depthwise) ||
        (v_.crop > 0 && !fits_crop(roles.depthwise)) || roles.hidden() % 4 != 0 ||
        roles.first.x_alignment() % (16 / v_.size) != 0 ||
        (v_.expands() && !(roles.first.is_pointwise() && suits_inner(roles.first))) ||
        (v_.projects && !roles.last.is_pointwise()) ||
        ((!v_.projects || v_.on_apple) && roles.last.y_alignment() % 4 != 0)) {
      return {};
    }
    // One launch takes the batch, with its last tiles' overhang.
    const Convolution& last = roles.last;
    const double positions =
        double(block.batch) * (last.out_height + v_.bm / 8.) * (last.out_width + 8.);
    const double widest = double(
        std::max({last.y_pitch(), slice.pitch(block.residual_channels()), int64_t{needs.threads}}));
    const double weights =
        (roles.first.filter.in_channels + 128.) + (last.filter.out_channels + 128.);
    const bool fits =
        std::max({positions * widest, double(block.batch) * roles.first.image_inputs(),
                  weights * (roles.hidden() + 64)}) < kElementLimit;
    return fits ? std::optional(roles) : std::nullopt;
  }

  static InnerActivation activation_of(const Convolution& conv) {
    return {conv.filter.low, conv.filter.high, uint(conv.filter.smooth)};
  }

  BlockParams params(const Block& block, const Roles& roles, int splits) const {
    Convolution last = first_pass(roles.last, smoothing(), backend->limits());
    if (splits > 1) last.input_slices[1] = last.output_slice = {};
    BlockParams p = {};
    Conv& conv = p.gemm.conv = conv_params(roles.depthwise, Packing::taps);
    conv.x_pitch = uint(roles.first.x_pitch()), conv.y_pitch = uint(last.y_pitch());
    conv.group_inputs = roles.first.filter.in_channels;
    conv.group_outputs = divisor(p.gemm.N = last.filter.out_channels);
    p.tile_rows = divisor(v_.bm / BLOCK_WIDTH);
    conv.rows.tiles = divisor(ceil_div(last.out_height, v_.bm / BLOCK_WIDTH));
    conv.columns.tiles = divisor(ceil_div(last.out_width, BLOCK_WIDTH));
    p.gemm.M = uint(block.batch * conv.rows.tiles.value * conv.columns.tiles.value * v_.bm);
    p.gemm.rows.phase_count = p.gemm.columns.phase_count = divisor(1);
    p.epilogue = epilogue_params(last);
    p.grid = {divisor(ceil_div<int64_t>(p.gemm.N, v_.projects ? v_.bn : v_.bk)),
              divisor(1),
              divisor(splits),
              uint(block.batch * last.image_outputs()),
              0,
              false};
    p.expanded = activation_of(roles.first), p.filtered = activation_of(roles.depthwise);
    p.hidden = uint(roles.hidden());
    if (v_.expands())
      p.expansion_pitch = uint(packed_shape(Packing::matrices, roles.first.filter).pitch);
    if (!v_.projects) return p;

    if (!v_.on_apple && roles.residual_is_alike)
      pack_results(p.grid, last, p.gemm, v_.bn / v_.wn, false);
    const PackedShape projection = packed_shape(Packing::matrices, last.filter);
    conv.weights_pitch = uint(projection.pitch);
    p.first_expansion = uint(projection.elements());
    p.first_record = uint(channel_pitch(p.gemm.N) * (1 + last.filter.has_slopes));
    p.residual_channels = uint(block.residual_channels());
    p.residual_pitch = uint(block.input_slices[1].pitch(p.residual_channels));
    p.residual_first = uint(block.residual_zeros.before);
    return p;
  }

  double seconds(const Block& block, const Roles& roles, int splits) const {
    const Machine& machine = backend->machine;
    const BlockParams p = params(block, roles, splits);
    const double weights =
        double(roles.hidden()) * (v_.expands() * p.gemm.conv.group_inputs + v_.projects * p.gemm.N);
    const Grid grid = {double(groups_in(p.grid, p.gemm.M, v_.bm)), needs.threads, needs.slots * 16,
                       block.bytes() + weights * v_.size, block.dtype};
    Work own = work(p, v_.projects ? std::ceil(double(chunks_of(roles)) / splits) : 1);
    if (const M1Code* code = backend->limits().architecture == Architecture::apple
                                 ? m1_code(entry(block))
                                 : nullptr) {
      own.registers = code->registers, own.code_bytes = code->bytes;
    }
    return estimate_seconds(machine, grid, own) +
           (splits > 1 ? streaming_seconds(machine, 4. * splits * p.grid.split_size) : 0) +
           (v_.projects ? smooth_seconds(*this, roles.last, smoothing()) : 0);
  }

  Work work(const BlockParams& p, double chunks) const {
    const double threads = needs.threads, size = v_.size, taps = v_.taps;
    const double pixels = BLOCK_PIXELS(v_.taps, v_.stride, v_.bm);
    const double rows = BLOCK_ROWS(v_.taps, v_.stride, v_.bm, v_.ks, v_.crop);
    const double steps = v_.expands() ? ceil_div<uint>(p.gemm.conv.group_inputs, v_.ks) : 0;
    // These are for one chunk.
    const double depth = steps * v_.ks, expanded = v_.expands() * rows * v_.bk / threads;
    const double copies =
        ((v_.expands() ? (rows + v_.bk) * depth : pixels * v_.bk) + v_.bk * v_.bn) * size / 16 /
        threads;
    const double quads = v_.bm * v_.bk / 4 / threads, run = std::max(quads, 2.0);
    const double reads = quads / run * taps * ((run - 1) * v_.stride + taps);
    const double sums = v_.bm * v_.bn / threads, multiplies = expanded * depth + sums * v_.bk;
    const auto finishing = [&](InnerActivation each) {
      return (each.smooth ? 8 : 3) + 3. * v_.on_apple;
    };
    const double operands = multiplies * (v_.on_apple ? size / 8 : size == 2 ? 0.3 : 0.8);

    Work work;
    work.code_instructions = 60 + steps * 30 + copies * 8 + expanded * finishing(p.expanded) +
                             quads * 4 * (taps * taps + finishing(p.filtered)) +
                             reads * (size == 2 && !v_.on_apple ? 5 : 1) +
                             quads / run * taps * taps + operands / 12;
    work.instructions = 250 + chunks * work.code_instructions + sums * 10;
    // NVIDIA's float32 tiles are short here, and so share fewer operands.
    work.matrix_multiplies = chunks * multiplies * (size == 4 && !v_.on_apple ? 1.3 : 1);
    work.near_bytes =
        chunks * (copies * 32 + expanded * (size + 8 * v_.on_apple) + reads * 4 * size +
                  quads * 4 * size + quads / run * taps * taps * 8 + operands) +
        sums * 12;
    work.far_bytes = chunks * copies * (v_.expands() ? 8 : 16) +
                     (v_.projects ? sums : quads * 4) * (p.grid.splits.value > 1 ? 4 : size);
    work.round_trips = v_.on_apple   ? 1.2 + chunks * (2 * steps + 2 + taps / 4)
                       : v_.projects ? 0.6 + chunks * (1.5 + steps * 0.3)
                                     : 1 + steps * 0.2;
    work.registers = std::min(70 + sums + expanded, 128.0);
    return work;
  }

  const BlockVariant v_;
};

}  // namespace

void add_block_matrix(GpuBackend& backend) {
#define FLOAT_BLOCK(...) VARIANT(__VA_ARGS__, DType::float32)
#define HALF_BLOCK(...) VARIANT(__VA_ARGS__, DType::float16)
  for (const BlockVariant& variant : std::initializer_list<BlockVariant>{
           BLOCK_F32_VARIANTS(FLOAT_BLOCK) BLOCK_F16_VARIANTS(HALF_BLOCK)}) {
    backend.add<BlockMatrix>(suited(variant, backend));
  }
}

}  // namespace mtlconv::gpu
