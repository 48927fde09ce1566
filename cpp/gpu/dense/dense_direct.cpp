#include <cmath>

#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {

#include "shaders/dense/dense_direct.h"
#include "shaders/dense/dense_fast.h"

namespace {

struct DenseDirect : Variant {
  int pixels, slices;
  bool aligned, pointwise;
  int from, fours;
  bool fast = false, rgb = false;
  bool staged = from == FROM_threadgroup, together = from != FROM_device;

  Packing packing(const Convolution& conv) const {
    return from == FROM_constant ? Packing::table : *lowering_of(conv);
  }
  Needs needs() const {
    Needs asks = {0, staged ? DIRECT_STAGED_ROWS * slices : 1};
    asks.half_arithmetic = fast;
    return asks;
  }

  bool supports(const Convolution& conv) const {
    const auto lowering = lowering_of(conv);
    if (!lowering || (aligned && !inputs_come_in(conv, 4)) || (pointwise && !lower(conv).pointwise))
      return false;
    const PackedShape shape = packed_shape(packing(conv), conv.filter);
    if (from != FROM_constant) return shape.pitch % (4 * slices) == 0;
    const Filter& filter = conv.filter;
    const auto is_three = [](const Window& w) { return is_plain(w, 3, w.stride); };
    if (rgb && (filter.transposed || filter.in_channels != 3 || !is_three(filter.rows) ||
                !is_three(filter.columns) || filter.padding_mode != PaddingMode::zeros ||
                !has_headroom(conv)))
      return false;
    return *lowering != Packing::phases && shape.count == 1 && shape.pitch == 4 * slices &&
           (shape.rows + 1) * slices <= TABLE_SLOTS;
  }

  Launch launch(const Convolution& conv, int threads, int) const {
    const Lowered lowered = lower(conv);
    const DirectParams p = {0, epilogue_params(conv),
                            blocks_of(lowered.parts, lowered.gemm.N, 4 * slices),
                            list_columns(lowered), lowered.gemm};
    const int64_t tiles = ceil_div<int64_t>(p.gemm.M, pixels), blocks = p.blocks.all.value;
    const int64_t groups = together ? ceil_div<int64_t>(tiles, threads) * blocks
                                    : ceil_div<int64_t>(tiles * blocks, threads);
    return {bytes_of(p), groups,
            from == FROM_constant ? table_work(conv, p, lowered) : work(conv, p, lowered, threads),
            lowered.paths(pixels * (together ? threads : 1), 4 * slices,
                          {staged && lowered.most_depth > DIRECT_STAGED_ROWS,
                           fours > 1 ? tiling(conv.filter.group_inputs(), 4 * fours) : 0,
                           fast && lowered.most_depth > LONGEST_HALF_RUN, p.columns.count > 0})};
  }

  Work table_work(const Convolution& conv, const DirectParams& p, const Lowered& lowered) const {
    const uint inputs = p.gemm.conv.group_inputs;
    const double size = double(size_of(conv.dtype)), taps = lowered.mean_depth / inputs;
    const double steps = taps * ceil_div(inputs, 4u), components = inputs < 4 ? 3 : 4;
    const double loads = pixels * (aligned ? steps : lowered.mean_depth);
    const double batches = rgb ? 1 : taps * ceil_div(inputs, 4u * fours);
    const double stores = pixels * (p.epilogue.aligned ? slices : p.gemm.N);
    const double x_apart = conv.x_pitch() * size * p.gemm.conv.columns.stride;
    const double y_apart = conv.y_pitch() * size * p.gemm.columns.step.value;
    Work work;
    work.code_instructions =
        components * slices * (4 * pixels + 2) + pixels * (widening_of(conv) + guard_of());
    work.instructions = 25 + pixels * 35 + steps * work.code_instructions + loads * 2 +
                        stores * 10 +
                        (rgb ? 0 : batches * 12 + (pointwise ? 0 : taps * (18 + pixels * 12)));
    work.near_bytes = 0.75 * (loads * line_bytes(x_apart) + stores * line_bytes(y_apart));
    // A long pixel's lines may leave the cache between one batch of loads and the next.
    const double crowding = std::max(inputs * size * pixels / (32 * fours), 1.0);
    work.far_bytes = pixels * size * inputs * std::sqrt(taps) * crowding * crowding +
                     stores * std::min(y_apart, 32.0);
    // The table's lines, of 64 bytes, are each fetched when first needed.
    work.round_trips = round_trips(0.5 + batches / 2 + lowered.mean_depth * slices / 40, batches);
    work.registers = 24 + pixels * (4 * slices + (rgb ? 27 : 4 * fours));
    return work;
  }

  Work work(const Convolution& conv, const DirectParams& p, const Lowered& lowered,
            int threads) const {
    const uint inputs = p.gemm.conv.group_inputs;
    const double vector = 4.0 * double(size_of(conv.dtype)), sums = pixels * slices;
    const double taps = lowered.mean_depth / inputs;
    const double steps = taps * ceil_div(inputs, 4u);
    const double widening = fast ? 0 : widening_of(conv);
    const double input_loads = pixels * (aligned ? 1 : std::min<double>(inputs, 4));
    const double sharers = together ? 1 : std::min<double>(p.blocks.in_group.value, 32);
    // Each group's weights lie in cache lines of their own.
    const double lines = together ? 1 : std::min<double>(p.blocks.all.value, 32) / sharers;
    const double weight_bytes = lines * std::max(sharers / 32 * vector * slices, 4.0);
    const double step = (fast && !on_apple ? 8 : 16) * sums * (inputs < 4 ? 0.75 : 1) +
                        input_loads * 3 + pixels * (widening + (pointwise ? 0 : guard_of())) +
                        4 * slices * (together ? 1 : 1.5 + widening) + 10;
    Work work;
    work.instructions = 80 + pixels * 25 + steps * step + (pointwise ? 0 : taps * pixels * 14) +
                        (p.epilogue.aligned ? 1 : std::min<double>(p.gemm.N, 4)) *
                            (sums * 20 + slices * (p.gemm.scatters && !p.columns.count ? 60 : 30));
    // Measured on NVIDIA: these tiles issue them more slowly.
    if (slices > 1 && !on_apple) work.instructions *= 1.5;
    work.near_bytes =
        steps * (input_loads * 1.3 *
                     line_bytes(conv.x_pitch() * vector / 4 * (together ? 1 : pixels) *
                                p.gemm.conv.columns.stride) /
                     sharers +
                 4 * slices * weight_bytes) +
        sums * (staged ? 128 : vector * slices) * (p.epilogue.aligned ? 1 : 4);
    work.far_bytes =
        steps * vector * (pixels / sharers / std::sqrt(taps + 1) + 4 * slices * sharers / threads) +
        sums * vector;
    work.round_trips = round_trips(2 + steps * 0.92, steps, staged ? 0 : 4 * steps);
    work.registers = 36 + 4 * sums + 10 * pixels;
    work.code_instructions = step;
    return work;
  }
};

}  // namespace

void add_dense_direct(GpuBackend& backend) {
#define DIRECT_VARIANT(name, platforms, pixels, slices, aligned, pointwise, from, ...) \
  VARIANT(name, platforms, pixels, slices, aligned, pointwise, FROM_##from, __VA_ARGS__)
  add_family<DenseDirect>(backend, "dense_direct", {DENSE_DIRECT_VARIANTS(DIRECT_VARIANT)});
#define DIRECT_RGB_VARIANT(...) VARIANT(__VA_ARGS__, false, false, FROM_constant, 1, false, true)
  add_family<DenseDirect>(backend, "dense_direct", {DIRECT_RGB_VARIANTS(DIRECT_RGB_VARIANT)});
#define DIRECT_VOLUME_VARIANT(...) VARIANT(__VA_ARGS__, false, FROM_device, 1)
  add_family<DenseDirect>(backend, "dense_direct", {DIRECT_VOLUME_VARIANTS(DIRECT_VOLUME_VARIANT)},
                          Form::volumes);
#define DIRECT_FAST_VARIANT(...) VARIANT(__VA_ARGS__, false, FROM_device, 1, true)
  add_family<DenseDirect>(backend, "dense_fast", {DENSE_FAST_VARIANTS(DIRECT_FAST_VARIANT)});
}

}  // namespace mtlconv::gpu
