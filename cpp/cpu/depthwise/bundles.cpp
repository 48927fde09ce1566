#include "cpu/depthwise/bundles.h"

#include <cstring>
#include <numeric>

namespace mtlconv::cpu {

// The first-level cache: 32 KB on most x86 processors, and 128 KB on Apple's.
#ifdef __x86_64__
constexpr Index kCacheWays = 8, kCacheWayFloats = 1024;
#else
constexpr Index kCacheWays = 8, kCacheWayFloats = 4096;
#endif

// The fewest that repeat at most 1 lane in 32, since each further pixel needs further weights.
static Index filling_pixels(Index channels, Index lanes) {
  Index width = channels;
  while (width < lanes || 32 * (round_up(width, lanes) - width) > width) width += channels;
  return width / channels;
}

Direction::Direction(const Convolution& conv, bool is_rows)
    : axis(is_rows ? Axis::rows(conv) : Axis::columns(conv)),
      taps(is_rows ? conv.filter.rows.size : conv.filter.columns.size),
      tap_pitch(is_rows ? conv.filter.columns.size : 1),
      inputs(is_rows ? conv.in_height : conv.in_width),
      outputs(is_rows ? conv.out_height : conv.out_width),
      x_pitch((is_rows ? conv.in_width : 1) * conv.x_pitch()),
      y_pitch((is_rows ? conv.out_width : 1) * conv.y_pitch()),
      phase_taps(axis.most_taps()),
      phase_outputs(ceil_div(outputs, axis.output_step)) {
  const Index common = std::gcd(axis.input_step, axis.tap_step);
  strands = {axis.input_step / common, axis.tap_step / common};
}

Bundles::Bundles(const Convolution& conv, Sweep sweep, const Isa& isa)
    : across(conv, sweep != Sweep::wide),
      along(conv, sweep == Sweep::wide),
      planes(Axis::planes(conv)),
      lanes(isa.lanes),
      diagonals(conv.filter.group_inputs()),
      multiplier(conv.filter.out_channels / conv.filter.in_channels),
      max_chunk_taps(diagonals > 1 ? kMaxGroupedTaps : isa.max_chunk_taps),
      staged(sweep == Sweep::staged) {
  const Index channels = conv.filter.out_channels;
  const bool neighbours = along.axis.output_step == 1;
  scattered = !neighbours && channels < lanes;
  // Beyond seven vectors a pixel, the spare lanes cost less than the further weights would.
  const bool flat = sweep != Sweep::wide && conv.is_dense() &&
                    (staged || along.axis.input_step == 1) &&
                    channels < (neighbours ? 7 * lanes : lanes);
  pixels = flat ? filling_pixels(channels, lanes) : 1;
  stages_zeros = staged && pixels > 1;
  width = pixels * channels;
  pieces = ceil_div(width, lanes);
  piece_floats = (Index{kPieceTaps} + conv.filter.taps() * diagonals) * lanes;
  if (staged && channels < lanes) {
    const Index loaded = (lanes - along.x_pitch) / (along.axis.input_step * along.x_pitch) + 1;
    narrow_pixels = std::min(lanes / channels, loaded);
  }
  strands = across.strands_among(across.phase_outputs);
  period = std::min(strands.apart * across.axis.output_step, across.outputs);
  bands = Partition(ceil_div(across.outputs, period), kMaxDepthwiseHeight);
}

double Bundles::cycles(const Convolution& conv, Sweep sweep) const {
  // One tile, with the taps that a phase has on average.
  const Index lines = bands[0].size();
  const double across_taps = double(across.taps) / across.axis.output_step;
  const double along_taps = double(along.taps) / along.axis.output_step;
  const bool folded =
      lines == 1 && (staged || pixels > 1) && along.outputs >= kMaxDepthwiseHeight * pixels;
  const Index count = strands.count(across.phase_taps);
  const Chunking cut = chunking(strands.length(0, across.phase_taps));
  const double chunks = double(count * cut.parts), loads = chunks * (lines - 1) + 2 * across_taps;
  // Fewer than four sums wait for each other, even when the next tile overlaps.
  const double multiplies = across_taps * (folded ? 1.6 : std::max<Index>(lines, 4));
  const double depth = planes.links(conv.out_depth) / conv.out_depth;
  const double passes = along_taps * diagonals * depth;
  double tile = passes * (0.6 * std::max(multiplies, folded ? 0 : loads) + chunks / 2) + 2 * lines +
                (folded ? 0 : 6);

  // Addresses that differ by a large power of two compete for a few sets of the cache.
  const auto cache_lines = [](Index pitch) {
    return kCacheWays * kCacheWayFloats / std::max(kLineFloats, std::gcd(pitch, kCacheWayFloats));
  };
  const Index line_pitch = strands.apart * across.axis.input_step * across.x_pitch;
  const double tiles = std::max(1., 1. * along.outputs * pieces / pixels);  // In a sweep.
  double setup = 300;
  const Index input_lines = count * (lines - 1) + across.phase_taps;
  if (staged) {
    const double copies = double(along.strands.count(along.phase_taps));
    const bool one_run = along.axis.input_step == 1 && multiplier == 1;
    const double stores = one_run ? 1 : std::max(1., 1. * lanes * pixels / width / narrow_pixels);
    // Each run of pixels or of padding is a call, which tells only on a short line.
    if (tiles < 128)
      setup += 40 * depth * input_lines * copies * (stages_zeros && conv.pad_left ? 2 : 1);
    // A short line with no padding has many more inputs than outputs.
    // And the gaps of a dilation are staged again for each stretch of it.
    const double halo = std::max(1., 1. * along.inputs / (along.outputs * along.axis.input_step)) +
                        (along.taps - 1) * (along.strands.apart - 1) / 128.;
    tile += 2.2 * depth * input_lines * copies * stores * std::min<double>(halo, along.taps);
  } else {
    if (lines + cut.taps + 1 > cache_lines(line_pitch)) tile *= 1.7;
    if (input_lines * along.phase_taps > cache_lines(conv.x_pitch())) tile *= 1.35;
  }
  if (sweep == Sweep::wide) tile *= 1.12;  // It jumps from row to row.
  if (scattered) tile += 5. * lines * lanes * pixels / width;

  // Each pixel at the ends of a line has taps of its own, and so a bundle of its own.
  const double ends = stages_zeros ? 0 : std::min(along.outputs, along.taps - 1);
  const double lone_vector = folded ? 7 * across_taps * passes + 40 : tile + 5 * lines + 20;
  const double end = 60 + 2 * depth * chunks * along_taps + (pixels > 1 ? lone_vector : 0);
  const double sweeps = double(conv.batch) * conv.out_depth * bands.parts * period;
  return sweeps * (tile * tiles + ends * end + setup);
}

DepthwiseWeights::DepthwiseWeights(const Filter& filter, const Constants& weights,
                                   const Bundles& bundles)
    : memory(bundles.pieces * bundles.piece_floats * sizeof(float)), slopes(weights[kSlopes]) {
  const Direction &across = bundles.across, &along = bundles.along;
  const int lanes = int(bundles.lanes), channels = filter.out_channels;
  const Index diagonals = bundles.diagonals, diagonal_floats = Index{filter.taps()} * lanes;
  for (Index piece = 0; piece < bundles.pieces; ++piece) {
    float* const to = memory.floats() + piece * bundles.piece_floats;
    const float* taps[kMaxLanes];
    Index channel = std::min(piece * lanes, bundles.width - lanes) % channels;
    for (int lane = 0; lane < lanes; ++lane) {
      to[kPieceBias * lanes + lane] = weights[kBias][channel];
      to[kPieceSlopes * lanes + lane] = filter.has_slopes ? weights[kSlopes][channel] : 1;
      taps[lane] = &weights[kTaps][channel * filter.taps() * diagonals];
      if (++channel == channels) channel = 0;
    }
    for (Index i = 0; i < filter.planes.size * along.taps; ++i) {
      const Index first =
          bundles.planes.filter_tap(int(i / along.taps)) * along.taps * across.taps +
          along.axis.filter_tap(int(i % along.taps)) * along.tap_pitch;
      for (int j = 0; j < across.taps; ++j) {
        const Index tap = first + across.axis.filter_tap(j) * across.tap_pitch;
        float* const vector = to + (kPieceTaps + i * across.taps + across.sorted(j)) * lanes;
        for (Index d = 0; d < diagonals; ++d) {
          for (int lane = 0; lane < lanes; ++lane) {
            vector[d * diagonal_floats + lane] =
                taps[lane][tap * diagonals + ((lane ^ d) & (diagonals - 1))];
          }
        }
      }
    }
  }

  const int multiplier = int(bundles.multiplier);
  for (Index next = 0; multiplier > 1 && next < channels; next += lanes) {
    const int first = int(std::max<Index>(0, std::min<Index>(next, channels - lanes)));
    firsts.push_back(first / multiplier);
    for (int lane = 0; lane < lanes; ++lane) {
      sources.push_back((first + lane) / multiplier - firsts.back());
    }
  }
}

}  // namespace mtlconv::cpu
