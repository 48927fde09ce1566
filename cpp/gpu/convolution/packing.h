// The orders in which kernels read weights. Several families share each, so that tuning a layer
// packs it only a few times.
#pragma once

#include "gpu/shader.h"
#include "ops/convolution.h"

namespace mtlconv::gpu {

#include "shaders/constant_table.h"
#include "shaders/convolution/params.h"

enum class Packing {
  taps,            // [tap][channel]
  channel_blocks,  // [block of TAP_PITCH channels][tap][channel]
  picture,         // The same, with the channels of 4 pixels.
  signals,         // [channel][tap]
  side_by_side,    // [tap][input][group][output]
  matrices,        // [group][tap][input][output]
  phases,          // [group][phase][tap of the phase][input][output]
  merged_phases,   // [group][run][tap of the run][input][phase][output]
  table,           // Matrices, or merged phases, with the least padding.
  thin,            // [cell of the window][slice][phase][output][4 inputs]
  // The three kinds of matrices, each as [plane of taps][chunk of inputs][tap][8 outputs][8
  // inputs][output].
  matrices_in_units,
  phases_in_units,
  merged_phases_in_units,
};

constexpr int kToUnits = int(Packing::matrices_in_units) - int(Packing::matrices);
constexpr Packing in_units(Packing matrices) { return Packing(int(matrices) + kToUnits); }

// How one axis's phases are shared out among matrices: in `count` runs of neighbours with the same
// window, which start `spacing` apart. The longest has `width` phases.
struct PhaseRuns {
  int count, spacing, width;
  int first;  // The uncropped output with which the first run starts.
  int64_t start(int64_t run) const { return first + run * spacing; }
};
PhaseRuns phase_runs(Packing matrices, const Window& window, int crop = 0);

// The same for a volume's planes, whose phases are never merged.
constexpr Packing for_planes(Packing matrices) {
  return matrices == Packing::merged_phases ? Packing::phases : matrices;
}

// Packed weights are `count` matrices, with rows `pitch` apart. Whatever is padding holds zero.
struct PackedShape {
  int64_t count, rows, pitch;
  double elements() const { return double(count) * double(rows) * double(pitch); }
};
PackedShape packed_shape(Packing packing, const Filter& filter);

std::vector<float> pack_taps(Packing packing, const Convolution& conv,
                             const std::vector<float>& taps);
// A whole constant table, for a layer that is a single matrix: a row of bias, and then its rows.
std::vector<float> pack_table(const Convolution& conv, const Constants& weights);
// The floats that a layer's bias, and then its slopes, take up in their buffer.
constexpr int64_t channel_pitch(int64_t channels) { return round_up<int64_t>(channels, 4); }
// The bias, then any slopes, each padded to channel_pitch().
std::vector<float> pack_bias(Packing packing, const Constants& weights);

// The channels of the shortest run of pixels that is also a run of whole vectors.
constexpr int picture_channels(int channels) { return 4 * channels; }

}  // namespace mtlconv::gpu
