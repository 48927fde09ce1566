#include <cmath>

#include "gpu/dense/half_tile.h"

namespace mtlconv::gpu {

#include "shaders/dense/matrix_patch.h"

namespace {

// From one row of a strip to the next, or one strip to the next, when all of the axis is in one.
// The zeros that pad its end are also those that pad the next one's start.
int64_t padded_length(const Axis& axis, const GemmAxis& lowered, int64_t reach, bool folds) {
  const int64_t positions = axis.tiles.value, unshared = positions + reach;
  int64_t length = std::max(positions, reach + 1);  // Later taps must lie further on.
  for (uint phase = 0; phase < lowered.phase_count.value; ++phase) {
    const int64_t origin = lowered.phases[phase].origin;
    length = std::max({length, axis.inputs - origin, unshared + origin});
  }
  return folds ? unshared : std::min(length, unshared);
}

struct Strips {
  int64_t count, width, pitch, height;
  int64_t pixels;  // In a patch,
  int chunks;      // and as many of each one's chunks as fit.
};

struct MatrixPatch : Variant {
  int bm, bn, step_units, wm, wn, stages, kilobytes;

  Packing packing(const Convolution& conv) const { return in_units(*lowering_of(conv)); }
  Smoothing smoothing() const { return Smoothing::in_loop; }
  Needs needs() const { return {32 * wm * wn, kilobytes * 64, true}; }

  bool supports(const Convolution& conv) const {
    if (conv.dtype != DType::float16 || !lowering_of(conv) || !has_headroom(conv)) {
      return false;
    }
    const Lowered lowered = lower(conv);
    const Conv& p = lowered.gemm.conv;
    if (p.rows.stride > 1 || p.columns.stride > 1 || p.group_inputs >= kDeepest) return false;
    // A part with no plane of taps would miss the barriers in the shader's loop.
    const GemmAxis& planes = lowered.gemm.planes;
    for (uint phase = 0; phase < planes.phase_count.value; ++phase) {
      if (planes.phases[phase].taps == 0) return false;
    }
    // Slots count from the start of x, and only an odd count of channels is realigned.
    if (conv.input_slices[0].before % 8 || (p.group_inputs % 8 == 0 && p.x_pitch % 8)) return false;
    if (on_apple && conv.x_extent() < 8) return false;  // See copy_slot().
    const std::optional<Strips> strips = best_strips(lowered, 1);
    if (!strips) return false;
    // One step must hold the batch, since a later one's inputs might not start on 16 bytes.
    const double positions =
        double(strips->count * strips->pitch) * double(strips->height) * p.planes.tiles.value;
    const double threads = std::ceil(positions / bm) * needs().threads * double(lowered.parts) *
                           ceil_div<int64_t>(lowered.gemm.N, bn);
    const double elements = double(std::max(conv.image_inputs(), conv.image_outputs()));
    return double(conv.batch) * std::max({positions, threads, elements}) < kLargest;
  }

  // A split without channels would miss the barriers in the shader's loop.
  int most_splits(const Convolution& conv) const {
    return ceil_div(conv.filter.group_inputs(), 16);
  }

  Launch launch(const Convolution& conv, int, int splits) const {
    Lowered lowered = lower(conv, true);
    const Strips strips = *best_strips(lowered, splits);
    const int64_t positions = lowered.gemm.conv.batch * strips.count * strips.height * strips.pitch;
    lowered.gemm.conv.rows.tiles = divisor(strips.height);
    lowered.gemm.conv.columns.tiles = divisor(strips.pitch);
    lowered.gemm.M = uint(positions);
    PatchParams p = {};
    p.gemm = lowered.gemm;
    p.epilogue = epilogue_params(conv);
    p.grid = matrix_grid(conv, lowered, bn, splits);
    if (!on_apple) pack_results(p.grid, conv, p.gemm, bn / wn, strips.count == 1);
    p.strips = divisor(strips.count);
    p.strip_width = uint(strips.width);
    p.pixels = uint(strips.pixels);
    p.chunks = uint(strips.chunks);
    p.pixel_slots = divisor(pixel_slots(lowered, strips.chunks));
    p.pitch = uint(pitch_of(strips.pixels, strips.chunks));
    p.pair_slots = uint(pair_slots(lowered, strips.chunks));
    p.total_inputs = uint(conv.x_extent());
    const int chunks = ceil_div(conv.filter.group_inputs(), 8);
    const int64_t units =
        int64_t{std::min(chunks, strips.chunks)} * lowered.down.taps * lowered.across.taps;
    return {bytes_of(p), groups_in(p.grid, positions, bm), work(p, lowered, splits),
            lowered.paths(
                bm, bn,
                {strips.count > 1, chunks % 2, strips.chunks > 2, chunks > strips.chunks * splits,
                 p.total_inputs % 8 != 0, p.pixels > 3 * (needs().threads / p.pixel_slots.value),
                 units % step_units != 0, units > step_units * stages, p.grid.packed_size,
                 p.grid.in_runs})};
  }

  // Leaves room to multiply a count of chunks by the number of splits.
  static constexpr uint kDeepest = 1 << 26;
  // Leaves room for the last patch, which runs past the last position.
  static constexpr double kLargest = kElementLimit - (1 << 14);

  // The chunks that 8 neighbouring threads write lie in different banks.
  static int64_t pitch_of(int64_t pixels, int chunks) {
    const int64_t apart = chunks == 2 ? 4 : chunks == 4 ? 2 : 1;
    return round_up(std::max<int64_t>(pixels - apart, 0), 2 * apart) + apart;
  }

  // Realigning takes a slot more, unless the chunk of zeros after an odd count can serve.
  static int pixel_slots(const Lowered& lowered, int chunks) {
    const uint inputs = lowered.gemm.conv.group_inputs;
    return chunks + (inputs % 8 != 0 && inputs > uint(chunks - 1) * 8);
  }

  static int64_t pair_slots(const Lowered& lowered, int chunks) {
    return ceil_div<int64_t>(int64_t{chunks} / 2 * lowered.down.taps * lowered.across.taps, 4);
  }

  // An even count, the same for each of a split's patches; 0 if not even two fit.
  int chunks_in_patch(const Lowered& lowered, int64_t pixels, int twos) const {
    const int64_t room = needs().slots - MATRIX_BIAS_SLOTS(on_apple, 2, bn) -
                         stages * step_units * bn - ceil_div<int64_t>(pixels, 4);
    for (int fit = int(std::min<int64_t>(twos, room / pixels / 2)); fit > 0; --fit) {
      const int chunks = 2 * ceil_div(twos, ceil_div(twos, fit));
      if (pixel_slots(lowered, chunks) * pitch_of(pixels, chunks) + pair_slots(lowered, chunks) <=
          room)
        return chunks;
    }
    return 0;
  }

  // Wide strips have few positions in their padding, and narrow ones have small patches.
  std::optional<Strips> best_strips(const Lowered& lowered, int splits) const {
    const Gemm& gemm = lowered.gemm;
    const Conv& p = gemm.conv;
    const int64_t across = p.columns.tiles.value, reach = lowered.across.reach;
    const int twos = ceil_div(int(ceil_div(p.group_inputs, 16u)), splits);
    const double taps = double(lowered.down.taps) * lowered.across.taps;
    std::optional<Strips> best;
    double least = INFINITY;
    for (const int64_t widest : std::initializer_list<int64_t>{across, 96, 64, 48, 32, 24, 16}) {
      if (widest > across) continue;
      Strips strips = {};
      strips.count = ceil_div(across, widest);
      strips.width = ceil_div(across, strips.count);
      strips.pitch = strips.count > 1 ? strips.width + reach
                                      : padded_length(p.columns, gemm.columns, reach, p.folds);
      strips.height = padded_length(p.rows, gemm.rows, lowered.down.reach, p.folds);
      strips.pixels = bm + lowered.down.reach * strips.pitch + reach;
      strips.chunks = chunks_in_patch(lowered, strips.pixels, twos);
      if (strips.chunks == 0) continue;
      // Cycles for a threadgroup's products, for its loads, and for waiting on each patch.
      const double products = taps * bm * (on_apple ? bn / 8.0 : std::max(bn, 48) / 128.0);
      const double cycles =
          twos * (products + strips.pixels) + 300.0 * ceil_div(2 * twos, strips.chunks);
      const double cost = cycles * double(strips.count * strips.pitch);
      if (cost < least) best = strips, least = cost;
    }
    return best;
  }

  Work work(const PatchParams& p, const Lowered& lowered, int splits) const {
    const uint inputs = p.gemm.conv.group_inputs;
    const double threads = needs().threads, sums = bm * bn / threads;
    const double planes = lowered.mean_planes,
                 own = std::ceil(ceil_div(inputs, 8u) / double(splits));
    const double units = 2 * std::ceil(own * lowered.mean_depth / inputs / 2);
    const double chunks = planes * own, patches = planes * std::ceil(own / p.chunks);
    const double steps = patches * std::ceil(units / patches / step_units);
    const double filled = p.gemm.N / (double(p.grid.column_blocks.value) * bn);
    const bool realigns = inputs % 8 != 0;
    const double pixels = std::ceil(p.pixels / threads);
    const double copies = std::ceil(p.pixels / std::floor(threads / p.pixel_slots.value));
    const double a_slots = p.pixels * chunks / threads;
    const double b_slots = units * bn / threads;

    if (on_apple) {  // No copy runs in the background, and each passes through registers.
      const double operand_bytes = units / 2 * (bm / wm + bn / wn);
      const double stores = sums * filled * (p.epilogue.aligned ? 0.25 : 1);
      Work work;
      work.instructions = 200 + planes * pixels * 60 + steps * 20 + patches * 50 +
                          (a_slots + b_slots) * 14 + (realigns ? pixels * chunks * 30 : 0) +
                          units * 10 + operand_bytes / 2 + sums * 2 + stores * 20;
      work.matrix_multiplies = units * 8 * sums;
      work.near_bytes = operand_bytes + 32 * (a_slots * (realigns ? 2 : 1) + b_slots) + sums * 12;
      work.far_bytes = 16 * (a_slots + b_slots) + sums * filled * (splits > 1 ? 4 : 2);
      work.round_trips = 2 + patches + steps;
      work.registers = 46 + sums * 1.4;
      return work;
    }
    const double operand_bytes = units / 2 * tile_operands(bm / wm, bn / wn, wm);
    // The last step of a patch may be short, and then takes its pairs one at a time.
    const double singles = patches * std::fmod(std::ceil(units / patches / 2), step_units / 2);
    Work work = half_epilogue_work(p.grid, p.gemm, p.epilogue, bm / wm, bn / wn, filled);
    work.instructions += 39 + planes * pixels * 100 + steps * (23 + step_units * bn / threads * 7) +
                         units * 0.63 + units * bm / wm * 0.069 + singles * 12 +
                         patches * (85 + copies * 21) +
                         (realigns ? pixels * (chunks * 13 + patches * 79) : 0) +
                         (wm % 4 ? operand_bytes * 0.35 : 0);
    work.matrix_multiplies = units * 8 * sums * 0.63;
    work.near_bytes += operand_bytes * 1.5 + a_slots * (36 + (realigns ? 34 : 0)) + b_slots * 13;
    work.far_bytes += a_slots * 9.9 + b_slots * 13;
    work.round_trips += 0.16 + patches * 1.7 + (steps - patches) * 0.66 / (stages - 1);
    work.registers = std::min(46 + sums * 1.4, 128.0);
    return work;
  }
};

}  // namespace

void add_matrix_patch(GpuBackend& backend) {
  add_family<MatrixPatch>(backend, "matrix_patch", {MATRIX_PATCH_VARIANTS(VARIANT)});
  add_family<MatrixPatch>(backend, "matrix_patch", {MATRIX_PATCH_VOLUME_VARIANTS(VARIANT)},
                          Form::volumes);
}

}  // namespace mtlconv::gpu
