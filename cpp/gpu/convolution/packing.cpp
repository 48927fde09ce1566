#include "gpu/convolution/packing.h"

#include <algorithm>

#include "base/report.h"

namespace mtlconv::gpu {
namespace {

// The deepest step of any matrix kernel, and a slot of float16: neither needs a bounds check.
constexpr int64_t kRowMultiple = 64, kColumnMultiple = 8;

int64_t padded_inputs(const Filter& filter) { return round_up<int64_t>(filter.group_inputs(), 4); }

// Where a tap goes along one axis of a matrix packing.
struct TapPlace {
  int run, phase, index, count;
};

std::vector<TapPlace> tap_places(Packing packing, const Window& window, int crop) {
  std::vector<TapPlace> places(window.size);
  if (packing <= Packing::matrices) {
    for (int tap = 0; tap < window.size; ++tap) places[tap] = {0, 0, tap, window.size};
    return places;
  }
  const Phases phases(window);
  const PhaseRuns runs = phase_runs(packing, window, crop);
  for (int phase = 0; phase < window.stride; ++phase) {
    const Phases::Taps taps = phases.at(int64_t{runs.first} + phase);
    const int run = std::min(phase / runs.spacing, runs.count - 1);
    for (int i = 0; i < taps.count; ++i)
      places[taps.last - i * phases.tap_step] = {run, phase - run * runs.spacing, i, taps.count};
  }
  return places;
}

Packing table_order(const Filter& filter) {
  return filter.transposed ? Packing::merged_phases : Packing::matrices;
}

void pack_matrices(Packing packing, const Convolution& conv, const float* taps, float* packed) {
  const Filter& filter = conv.filter;
  const PackedShape shape = packed_shape(packing, filter);
  if (packing == Packing::table) packing = table_order(filter);
  // A volume's rows of taps are counted through all its planes.
  std::vector<TapPlace> rows;
  const auto in_plane = tap_places(packing, filter.rows, conv.pad_top);
  const int runs_down = phase_runs(packing, filter.rows).count;
  for (const TapPlace& z : tap_places(for_planes(packing), filter.planes, conv.pad_front)) {
    for (const TapPlace& y : in_plane) {
      rows.push_back({z.run * runs_down + y.run, y.phase, z.index * y.count + y.index, 0});
    }
  }
  const auto columns = tap_places(packing, filter.columns, conv.pad_left);
  const int64_t inputs = filter.group_inputs(), outputs = filter.group_outputs();
  const int64_t output_step = filter.taps() * inputs;
  const int64_t group_step = packing == Packing::side_by_side
                                 ? shape.pitch / filter.groups
                                 : shape.count / filter.groups * shape.rows * shape.pitch;
  const PhaseRuns across = phase_runs(packing, filter.columns);

  CopyProgress progress;
  for (int64_t group = 0; group < filter.groups; ++group) {
    const float* tap = taps + group * outputs * output_step;
    for (const TapPlace& y : rows) {
      for (const TapPlace& x : columns) {
        const int64_t row = (int64_t{y.run} * across.count + x.run) * shape.rows +
                            (int64_t{y.index} * x.count + x.index) * inputs;
        float* first = packed + group * group_step + row * shape.pitch +
                       (int64_t{y.phase} * across.width + x.phase) * outputs;
        // A transposition, in strips that stay in the cache.
        for (int64_t strip = 0; strip < outputs; strip += 16) {
          progress.add(inputs * std::min<int64_t>(outputs - strip, 16));
          for (int64_t i = 0; i < inputs; ++i) {
            for (int64_t o = strip; o < std::min(strip + 16, outputs); ++o) {
              first[i * shape.pitch + o] = tap[o * output_step + i];
            }
          }
        }
        tap += inputs;
      }
    }
  }
}

Packing in_rows(Packing units) { return Packing(int(units) - kToUnits); }

// Reorders the matrices that pack_matrices() makes.
void pack_units(Packing packing, const Convolution& conv, const std::vector<float>& taps,
                float* packed) {
  const Filter& filter = conv.filter;
  const Packing plain = in_rows(packing);
  const PackedShape from = packed_shape(plain, filter), to = packed_shape(packing, filter);
  const std::vector<float> matrices = pack_taps(plain, conv, taps);
  const int64_t inputs = filter.group_inputs();
  const PhaseRuns deep = phase_runs(for_planes(plain), filter.planes, conv.pad_front);
  const PhaseRuns down = phase_runs(plain, filter.rows, conv.pad_top);
  const PhaseRuns across = phase_runs(plain, filter.columns, conv.pad_left);
  CopyProgress progress;
  for (int64_t part = 0; part < to.count; ++part) {
    int64_t planes = filter.planes.size, count = filter.taps() / planes;
    if (plain != Packing::matrices) {
      planes =
          Phases(filter.planes).at(deep.start(part / across.count / down.count % deep.count)).count;
      count = int64_t{Phases(filter.rows).at(down.start(part / across.count % down.count)).count} *
              Phases(filter.columns).at(across.start(part % across.count)).count;
    }
    for (int64_t row = 0; row < planes * count * inputs; ++row) {
      const int64_t input = row % inputs, tap = row / inputs;
      const int64_t unit =
          (tap / count * ceil_div<int64_t>(inputs, 8) + input / 8) * count + tap % count;
      const float* source = &matrices[(part * from.rows + row) * from.pitch];
      float* first = packed + (part * to.rows + unit * 8) * to.pitch + input % 8 * 8;
      for (int64_t o = 0; o < to.pitch; o += 8) std::copy_n(source + o, 8, first + o * 8);
      progress.add(to.pitch);
    }
  }
}

void pack_thin(const Filter& filter, const float* taps, float* packed) {
  const int stride = filter.rows.stride;
  const int64_t cells_across = ceil_div(filter.columns.size, stride);
  const int64_t slices = padded_inputs(filter) / 4, outputs = filter.out_channels;
  for (int o = 0; o < outputs; ++o) {
    for (int ky = 0; ky < filter.rows.size; ++ky) {
      for (int kx = 0; kx < filter.columns.size; ++kx) {
        const int64_t cell = ky / stride * cells_across + kx / stride;
        const int phase = ky % stride * stride + kx % stride;
        for (int i = 0; i < filter.in_channels; ++i) {
          packed[(((cell * slices + i / 4) * stride * stride + phase) * outputs + o) * 4 + i % 4] =
              *taps++;
        }
      }
    }
  }
}

int64_t packed_channels(Packing packing, int channels) {
  return packing == Packing::picture ? picture_channels(channels) : channels;
}

void pack_depthwise(Packing packing, const Filter& filter, const float* taps, float* packed) {
  const PackedShape shape = packed_shape(packing, filter);
  for (int64_t c = 0; c < packed_channels(packing, filter.out_channels); ++c) {
    const float* source = taps + c % filter.out_channels * shape.rows;
    float* column = packed + c / shape.pitch * shape.rows * shape.pitch + c % shape.pitch;
    for (int64_t tap = 0; tap < shape.rows; ++tap) column[tap * shape.pitch] = source[tap];
  }
}

}  // namespace

PhaseRuns phase_runs(Packing matrices, const Window& window, int crop) {
  if (matrices == Packing::phases) return {window.stride, 1, 1, crop};
  if (matrices != Packing::merged_phases) return {1, 1, 1, 0};
  // Without dilation the first phases have one tap more than the rest.
  const int longer = window.size % window.stride;
  if (longer == 0) return {1, window.stride, window.stride, 0};
  return {2, longer, std::max(longer, window.stride - longer), 0};
}

PackedShape packed_shape(Packing packing, const Filter& filter) {
  const int64_t phases = int64_t{filter.rows.stride} * filter.columns.stride;
  const int64_t taps_in_phase = int64_t{Phases(filter.planes).most_taps()} *
                                Phases(filter.rows).most_taps() *
                                Phases(filter.columns).most_taps();
  const int64_t inputs = filter.group_inputs();
  const auto matrices = [&](int64_t count, int64_t taps, int64_t columns) {
    if (packing >= Packing::matrices_in_units) {
      return PackedShape{count, taps * round_up<int64_t>(inputs, 8), round_up<int64_t>(columns, 8)};
    }
    // The direct kernels read rows in fours, and more than 8 columns in sixteens.
    // Wider rows are whole cache lines, or else all cores' loads of them queue up at a few.
    const int64_t multiple = kColumnMultiple * (columns > 32 ? 8 : columns > 8 ? 2 : 1);
    return PackedShape{count, round_up((taps - 1) * inputs + padded_inputs(filter), kRowMultiple),
                       round_up(columns, multiple)};
  };
  switch (packing) {
    case Packing::taps:
      return {1, filter.taps(), round_up<int64_t>(filter.out_channels, 4)};
    case Packing::channel_blocks:
    case Packing::picture:
      return {ceil_div<int64_t>(packed_channels(packing, filter.out_channels), TAP_PITCH),
              filter.taps(), TAP_PITCH};
    case Packing::signals:
      return {filter.out_channels, filter.taps(), 1};
    case Packing::side_by_side:
      return {1, (filter.taps() - 1) * inputs + padded_inputs(filter),
              filter.groups * round_up<int64_t>(filter.group_outputs(), 4)};
    case Packing::matrices:
    case Packing::matrices_in_units:
      return matrices(filter.groups, filter.taps(), filter.group_outputs());
    case Packing::phases:
    case Packing::phases_in_units:
      return matrices(filter.groups * phases * filter.planes.stride, taps_in_phase,
                      filter.group_outputs());
    case Packing::merged_phases:
    case Packing::merged_phases_in_units: {
      const PhaseRuns down = phase_runs(Packing::merged_phases, filter.rows);
      const PhaseRuns across = phase_runs(Packing::merged_phases, filter.columns);
      return matrices(int64_t{filter.groups} * filter.planes.stride * down.count * across.count,
                      taps_in_phase, int64_t{down.width} * across.width * filter.group_outputs());
    }
    case Packing::table: {
      const PackedShape padded = packed_shape(table_order(filter), filter);
      const int64_t columns = int64_t{filter.group_outputs()} *
                              phase_runs(table_order(filter), filter.rows).width *
                              phase_runs(table_order(filter), filter.columns).width;
      const int64_t taps = filter.transposed ? taps_in_phase : filter.taps();
      return {padded.count, (taps - 1) * inputs + padded_inputs(filter),
              round_up<int64_t>(columns, columns > 4 ? 16 : 4)};
    }
    case Packing::thin:
      break;
  }
  return {1, taps_in_phase * padded_inputs(filter), phases * filter.out_channels};
}

std::vector<float> pack_taps(Packing packing, const Convolution& conv,
                             const std::vector<float>& taps) {
  std::vector<float> packed(std::size_t(packed_shape(packing, conv.filter).elements()));
  if (packing >= Packing::matrices_in_units) {
    pack_units(packing, conv, taps, packed.data());
  } else if (packing == Packing::thin) {
    pack_thin(conv.filter, taps.data(), packed.data());
  } else if (packing >= Packing::side_by_side) {
    pack_matrices(packing, conv, taps.data(), packed.data());
  } else {
    pack_depthwise(packing, conv.filter, taps.data(), packed.data());
  }
  return packed;
}

std::vector<float> pack_table(const Convolution& conv, const Constants& weights) {
  std::vector<float> table(packed_shape(Packing::table, conv.filter).pitch);
  for (std::size_t i = 0; i < table.size(); ++i)
    table[i] = weights[kBias][i % weights[kBias].size()];
  const std::vector<float> taps = pack_taps(Packing::table, conv, weights[kTaps]);
  table.insert(table.end(), taps.begin(), taps.end());
  table.resize(4 * TABLE_SLOTS);
  return table;
}

std::vector<float> pack_bias(Packing packing, const Constants& weights) {
  const std::size_t given = weights[kBias].size(), count = packed_channels(packing, int(given));
  const std::size_t pitch = channel_pitch(count);
  std::vector<float> packed(weights[kSlopes].empty() ? pitch : 2 * pitch);
  for (std::size_t c = 0; c < count; ++c) {
    packed[c] = weights[kBias][c % given];
    if (!weights[kSlopes].empty()) packed[pitch + c] = weights[kSlopes][c % given];
  }
  return packed;
}

}  // namespace mtlconv::gpu
