#include <cmath>

#include "gpu/convolution/kernel.h"
#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {
namespace {

// From one row of a strip to the next, or one strip to the next, when all of the axis is in one.
// The zeros that pad its end are also those that pad the next one's start.
int64_t padded_length(const Axis& axis, bool folds) {
  const int64_t positions = axis.tiles.value, unshared = positions + reach_of(axis);
  int64_t length = std::max(positions, reach_of(axis) + 1);  // Later taps must lie further on.
  for (uint phase = 0; phase < axis.phase_count.value; ++phase) {
    const int64_t origin = axis.phases[phase].origin;
    length = std::max({length, axis.inputs - origin, unshared + origin});
  }
  return folds ? unshared : std::min(length, unshared);
}

struct Strips {
  int64_t count, width, pitch, height;
  int64_t pixels;  // In a patch,
  int chunks;      // and as many of each one's chunks as fit.
};

class MatrixPatch : public ConvolutionShader {
 public:
  MatrixPatch(const char* variant, int rows, int columns, int units, int down, int across,
              int stages)
      : ConvolutionShader("matrix_patch", variant),
        rows_(rows),
        columns_(columns),
        units_(units),
        down_(down),
        across_(across),
        stages_(stages) {
    fixed_threads = 32 * down * across;
    shared_size = PATCH_SLOTS;
    needs_matrix_units = splits_sums = true;
  }

  bool supports(const Convolution& conv) const override {
    if (conv.dtype != DType::float16 || !lowering_of(conv) || !has_headroom(conv)) {
      return false;
    }
    const Lowered lowered = lower(conv);
    const ConvParams& p = lowered.params;
    if (p.rows.stride > 1 || p.columns.stride > 1 || p.group_inputs >= kDeepest) return false;
    const std::optional<Strips> strips = best_strips(p, 1);
    if (!strips) return false;
    // One job must hold the batch, since a later one's inputs might not start on 16 bytes.
    const double positions = double(strips->count * strips->pitch) * double(strips->height);
    const double threads = std::ceil(positions / rows_) * fixed_threads * double(lowered.parts) *
                           ceil_div<int64_t>(p.matrix_columns, columns_);
    const double elements = double(std::max(conv.image_inputs(), conv.image_outputs()));
    return double(conv.batch) * std::max({positions, threads, elements}) < kLargest;
  }

  Packing packing(const Convolution& conv) const override { return in_units(*lowering_of(conv)); }

  // A split without channels would miss the barriers in the shader's loop.
  int most_splits(const Convolution& conv) const override {
    return ceil_div(conv.filter.group_inputs(), 16);
  }

  Launch launch(const Convolution& conv, int, int splits) const override {
    Lowered lowered = lower(conv);
    ConvParams& p = lowered.params;
    const Strips strips = *best_strips(p, splits);
    p.strips = divisor(strips.count);
    p.strip_width = uint(strips.width);
    p.patch_pixels = uint(strips.pixels);
    p.patch_chunks = uint(strips.chunks);
    p.patch_slots = divisor(pixel_slots(p, strips.chunks));
    p.patch_pitch = uint(pitch_of(strips.pixels, strips.chunks));
    p.patch_pair_slots = uint(pair_slots(p, strips.chunks));
    p.total_inputs = uint(conv.batch * conv.image_inputs());
    p.rows.tiles = divisor(strips.height);
    p.columns.tiles = divisor(strips.pitch);
    const int64_t positions = conv.batch * strips.count * strips.height * strips.pitch;
    p.positions = uint(positions);
    p.group_blocks = divisor(ceil_div<int64_t>(p.matrix_columns, columns_));
    p.splits = divisor(splits);
    const int64_t groups =
        ceil_div<int64_t>(positions, rows_) * p.group_blocks.value * lowered.parts * splits;
    return {p, groups, work(lowered, splits)};
  }

 private:
  // Leaves room to multiply a count of chunks by the number of splits.
  static constexpr uint kDeepest = 1 << 26;
  // Leaves room for the last patch, which runs past the last position.
  static constexpr double kLargest = kElementLimit - PATCH_SLOTS;

  // The chunks that 8 neighbouring threads write lie in different banks.
  static int64_t pitch_of(int64_t pixels, int chunks) {
    const int64_t apart = chunks == 2 ? 4 : chunks == 4 ? 2 : 1;
    return round_up(std::max<int64_t>(pixels - apart, 0), 2 * apart) + apart;
  }

  // Realigning takes a slot more, unless the chunk of zeros after an odd count can serve.
  static int pixel_slots(const ConvParams& p, int chunks) {
    return chunks + (p.group_inputs % 8 != 0 && p.group_inputs > uint(chunks - 1) * 8);
  }

  static int64_t pair_slots(const ConvParams& p, int chunks) {
    return ceil_div<int64_t>(int64_t{chunks} / 2 * most_taps(p.rows) * most_taps(p.columns), 4);
  }

  // An even count, the same for each of a split's patches; 0 if not even two fit.
  int chunks_in_patch(const ConvParams& p, int64_t pixels, int twos) const {
    const int64_t room = shared_size - stages_ * units_ * columns_ - ceil_div<int64_t>(pixels, 4);
    for (int fit = int(std::min<int64_t>(twos, room / pixels / 2)); fit > 0; --fit) {
      const int chunks = 2 * ceil_div(twos, ceil_div(twos, fit));
      if (pixel_slots(p, chunks) * pitch_of(pixels, chunks) + pair_slots(p, chunks) <= room)
        return chunks;
    }
    return 0;
  }

  // Wide strips have few positions in their padding, and narrow ones have small patches.
  std::optional<Strips> best_strips(const ConvParams& p, int splits) const {
    const int64_t across = p.columns.tiles.value, reach = reach_of(p.columns);
    const int twos = ceil_div(int(ceil_div(p.group_inputs, 16u)), splits);
    const double taps = double(most_taps(p.rows)) * most_taps(p.columns);
    std::optional<Strips> best;
    double least = INFINITY;
    for (const int64_t widest : std::initializer_list<int64_t>{across, 96, 64, 48, 32, 24, 16}) {
      if (widest > across) continue;
      Strips strips = {};
      strips.count = ceil_div(across, widest);
      strips.width = ceil_div(across, strips.count);
      strips.pitch = strips.count > 1 ? strips.width + reach : padded_length(p.columns, p.folds);
      strips.height = padded_length(p.rows, p.folds);
      strips.pixels = rows_ + reach_of(p.rows) * strips.pitch + reach;
      strips.chunks = chunks_in_patch(p, strips.pixels, twos);
      if (strips.chunks == 0) continue;
      // Cycles for a threadgroup's products, for its loads, and for waiting on each patch.
      const double cycles = twos * (taps * rows_ * std::max(columns_, 48) / 128 + strips.pixels) +
                            300.0 * ceil_div(2 * twos, strips.chunks);
      const double cost = cycles * double(strips.count * strips.pitch);
      if (cost < least) best = strips, least = cost;
    }
    return best;
  }

  Work work(const Lowered& lowered, int splits) const {
    const ConvParams& p = lowered.params;
    const double threads = fixed_threads, sums = rows_ * columns_ / threads;
    const double chunks = std::ceil(ceil_div(p.group_inputs, 8u) / double(splits));
    const double units = 2 * std::ceil(chunks * lowered.mean_depth / p.group_inputs / 2);
    const double patches = std::ceil(chunks / p.patch_chunks);
    const double steps = patches * std::ceil(units / patches / units_);
    const double filled = p.matrix_columns / (double(p.group_blocks.value) * columns_);
    const bool realigns = p.group_inputs % 8 != 0;
    const double pixels = std::ceil(p.patch_pixels / threads);
    const double copies = std::ceil(p.patch_pixels / std::floor(threads / p.patch_slots.value));
    const double left_slots = p.patch_pixels * chunks / threads;
    const double right_slots = units * columns_ / threads;
    const double operand_bytes =
        units / 2 * (rows_ / down_ + columns_ / across_ * (down_ % 4 ? 1 : 0.076));
    const double stores = sums * filled * (p.aligned_outputs ? 0.25 : 1);

    Work work;
    work.code_instructions = 49 + units_ * (0.64 + columns_ / threads * 9.7);
    work.instructions = 45 + pixels * 61 + steps * work.code_instructions +
                        patches * (50 + copies * 17) +
                        (realigns ? pixels * (chunks * 13 + patches * 110) : 0) +
                        operand_bytes * 0.72 + sums * 12 + stores * 14;
    work.matrix_multiplies = units * 8 * sums;
    work.near_bytes = operand_bytes * 0.58 +
                      16 * (left_slots * (1.2 + (realigns ? 1.8 : 0)) + right_slots) + stores * 15;
    work.far_bytes =
        16 * (left_slots * 0.63 + right_slots * 0.78) + sums * filled * (splits > 1 ? 4 : 2) * 0.71;
    work.round_trips = 0.24 + sums * 0.014 + patches * 1.5 + steps * 0.15 / (stages_ - 0.66);
    work.registers = std::min(46 + sums * 1.4, 128.0);
    return work;
  }

  int rows_, columns_, units_, down_, across_, stages_;
};

}  // namespace

void add_matrix_patch(GpuBackend& backend) {
#define ADD(name, ...) backend.add<MatrixPatch>(#name, __VA_ARGS__);
  MATRIX_PATCH_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
