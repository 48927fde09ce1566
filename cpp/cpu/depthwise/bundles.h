// How a depthwise problem is laid onto tiles and vectors, and its weights in that order.
//
// A tile has one vector in each of a few lines, and sweeps along them. The lines of a wide tile are
// columns, and those of any other are rows. Along a line come bundles of a few pixels, as many as
// it takes to fill the lanes, and a bundle is cut into pieces of one vector, each with its own
// weights. So three channels take the same kernel as hundreds.
//
// A group with as many outputs as inputs, if they are a power of two and fit a vector, is that many
// depthwise filters. On diagonal d, output channel c reads input channel c ^ d.
#pragma once

#include "cpu/convolution/axis.h"
#include "cpu/convolution/method.h"
#include "cpu/memory.h"

namespace mtlconv::cpu {

// Outputs that are `apart` within their phase share inputs, through taps that are `stride` apart.
// Those taps form a strand, which is a convolution with neither stride nor dilation.
struct Strands {
  Index stride, apart;

  Index count(Index taps) const { return std::min(stride, taps); }
  Index length(Index strand, Index taps) const {
    return stride == 1 ? taps : ceil_div(taps - strand, stride);
  }
};

struct Direction {
  Direction(const Convolution& conv, bool is_rows);

  // Among too few outputs of a phase nothing is shared, and each tap is a strand by itself.
  Strands strands_among(Index count) const {
    return count > strands.apart ? strands : Strands{taps, 1};
  }
  // No output up to this one reads further.
  Index furthest_input(Index output) const {
    return std::clamp<Index>(axis.furthest(output), 0, inputs - 1);
  }
  // A packed tap's place when the taps are sorted by strand.
  Index sorted(Index tap) const {
    const Index stride = strands.stride;
    if (stride == 1) return tap;
    return tap % stride * (taps / stride) + std::min(tap % stride, taps % stride) + tap / stride;
  }

  Axis axis;
  Index taps, tap_pitch, inputs, outputs, x_pitch, y_pitch;
  Index phase_taps, phase_outputs;  // The most that any phase has.
  Strands strands;
};

struct Bundles {
  Bundles(const Convolution& conv, Sweep sweep, const Isa& isa);

  // Into how many chunks each strand is cut, and the most taps that a chunk has.
  struct Chunking {
    Index parts, taps;
  };
  Chunking chunking(Index longest_strand) const {
    if (longest_strand <= max_chunk_taps) return {1, std::max<Index>(2, longest_strand)};
    const Index parts = ceil_div(longest_strand, max_chunk_taps);
    return {parts, ceil_div(longest_strand, parts)};
  }

  double cycles(const Convolution& conv, Sweep sweep) const;

  Direction across, along;
  Axis planes;  // Each plane of taps adds chunks to a tile.
  Index lanes, diagonals, multiplier, max_chunk_taps;
  bool staged;
  bool stages_zeros;  // So that the pixels at the ends of a line can share bundles too.
  bool scattered;     // A bundle's pixels are not neighbours in the output.
  Index pixels, width, pieces, piece_floats;  // Of a bundle.
  Index narrow_pixels = 1;                    // As many as one load and one store can stage.
  Strands strands;                            // Across the lines.
  Index period;                               // From one output line of a tile to the next.
  Partition bands;                            // Of the lines that are `period` apart.
};

struct DepthwiseWeights final : Packed {
  DepthwiseWeights(const Filter& filter, const Constants& weights, const Bundles& bundles);

  Memory memory;
  std::vector<float> slopes;
  std::vector<std::int32_t> firsts, sources;  // As in StageArguments.
};

}  // namespace mtlconv::cpu
