#include <cmath>

#include "gpu/dense/lowering.h"

namespace mtlconv::gpu {

#include "shaders/dense/dense_thin.h"

namespace {

struct DenseThin : Variant {
  int pixels, columns, channels, threads, slots, loads;
  bool splits_channels;
  int slices = ceil_div(columns, 4);

  Packing packing(const Convolution& conv) const { return *lowering_of(conv); }
  Needs needs() const { return {threads, slots}; }

  bool supports(const Convolution& conv) const {
    if (conv.dtype != DType::float32 && platforms != Platforms::all) return false;
    if (!lowering_of(conv) || !has_headroom(conv)) return false;
    // A tile overhangs the image further than has_headroom() allows for.
    const double stride = std::max(conv.filter.rows.stride, conv.filter.columns.stride);
    const double side = std::max(conv.out_height, conv.out_width);
    if ((conv.filter.transposed ? side : side * stride) + slots * stride >= kElementLimit / 2)
      return false;
    const Lowered lowered = lower(conv);
    return (channels == 4 ? inputs_come_in(conv, 4) : conv.filter.group_inputs() <= channels) &&
           (columns % 4 == 0 || lowered.gemm.N <= uint(columns)) && best_tile(lowered, 1);
  }

  // A choice's `splits` are the most threads that share a sum, or else a threadgroup's tiles.
  int most_splits(const Convolution& conv) const {
    const Lowered lowered = lower(conv);
    if (!splits_channels)
      return int(
          std::min<int64_t>(lowered.gemm.M * column_lanes(lowered) / (pixels * threads), 16));
    return std::min(fours_of(lowered) * 4 / 3, threads / column_lanes(lowered) / 4);
  }

  Launch launch(const Convolution& conv, int, int setting) const {
    const Lowered lowered = lower(conv);
    const int splits =
        splits_channels ? ceil_div(fours_of(lowered), ceil_div(fours_of(lowered), setting)) : 1;
    const Tile tile = *best_tile(lowered, splits);
    const int lanes = column_lanes(lowered), fours = fours_of(lowered);
    ThinParams p = {};
    p.gemm = lowered.gemm;
    p.epilogue = epilogue_params(conv);
    p.blocks = blocks_of(lowered.parts, p.gemm.N, 4 * slices * lanes);
    p.column_lanes = divisor(lanes);
    p.position_lanes = divisor(tile.lanes_down * tile.lanes_across);
    p.lanes_across = divisor(tile.lanes_across);
    p.splits = splits;
    p.tile_rows = tile.rows, p.tile_columns = tile.columns;
    (tile.rows > tile.lanes_down ? p.down : p.across) =
        tile.rows > tile.lanes_down ? tile.lanes_down : tile.lanes_across;
    p.chunk = divisor(tile.chunk);
    p.held = divisor(tile.held);
    p.pixel_step = threads / tile.chunk;
    p.columns = list_columns(lowered);
    p.turns = splits_channels ? 1 : setting;
    p.patch_columns = divisor(tile.patch_columns);
    p.patch_pixels = uint(tile.patch_pixels);
    p.plane = p.patch_pixels | 1;
    Divisor &down = p.gemm.conv.rows.tiles, &across = p.gemm.conv.columns.tiles;
    Paths paths = lowered.paths(
        1, 4 * slices * lanes,
        {tiling(down.value, tile.rows), tiling(across.value, tile.columns), p.down > 0,
         tiling(fours, tile.chunk), lanes > 1, tile.held < fours, p.columns.count > 0});
    down = divisor(ceil_div<int64_t>(down.value, tile.rows));
    across = divisor(ceil_div<int64_t>(across.value, tile.columns));
    const int64_t tiles = groups_for_tiles(p.gemm.conv, 1, 1);
    p.tiles = uint(tiles);
    paths.insert(paths.end(), {tiling(tiles, p.turns), splits > 1});
    return {bytes_of(p), ceil_div<int64_t>(tiles, p.turns) * p.blocks.all.value,
            work(lowered, tile, splits, p.turns, p.epilogue.aligned), paths};
  }

  // A threadgroup's positions. A thread's own lie down a column of them, or along a row.
  struct Tile {
    int lanes_down, lanes_across, rows, columns;
    int64_t patch_columns = 0, patch_pixels = 0;
    int chunk = 0, held = 0;  // As in ThinParams.
  };

  static int fours_of(const Lowered& lowered) {
    return int(ceil_div(lowered.gemm.conv.group_inputs, 4u));
  }

  int column_lanes(const Lowered& lowered) const {
    const int64_t needed = ceil_div<int64_t>(lowered.gemm.N, 4 * slices);
    return int(ceil_div(needed, ceil_div<int64_t>(needed, threads / 8)));
  }

  // The one that takes the fewest instructions, of those that fit.
  std::optional<Tile> best_tile(const Lowered& lowered, int splits) const {
    const Conv& p = lowered.gemm.conv;
    const int fours = fours_of(lowered), lanes = threads / column_lanes(lowered) / splits;
    const double weights = 1. * lowered.down.taps * lowered.across.taps * column_lanes(lowered) *
                           THIN_LANE_SLOTS(columns, channels);
    std::optional<Tile> best;
    double least = INFINITY;
    for (const int width : {1, 2, 3, 4, 7, 8, 16, 32, lanes}) {
      if (width > lanes) continue;
      for (const bool is_tall : {true, false}) {
        const int height = lanes / width;
        Tile tile = {height, width, height, width};
        (is_tall ? tile.rows : tile.columns) *= pixels;
        tile.patch_columns =
            int64_t{tile.columns - 1} * p.columns.stride + lowered.across.reach + 1;
        const double area =
            (double(tile.rows - 1) * p.rows.stride + double(lowered.down.reach + 1)) *
            double(tile.patch_columns);
        // A chunk is bound by the loads that a thread has in flight, and by the slots.
        const int loaded = std::min(int(threads / std::ceil(area / loads)), fours);
        const int beside_all = int(std::max(slots - weights * fours, 0.0) / (area + 1));
        const bool holds_all = beside_all >= std::min(loaded, std::max(splits, 2));
        const int room =
            std::min(loaded, holds_all ? beside_all : int(slots / (area + 1 + weights)));
        if (room == 0) continue;
        tile.patch_pixels = int64_t(area);
        const int unit = room < splits ? 1 : splits, chunks = ceil_div(fours, room / unit * unit);
        tile.chunk = std::min(round_up(ceil_div(fours, chunks), unit), fours);
        tile.held = holds_all ? fours : tile.chunk;
        const double cost = std::ceil(1. * p.rows.tiles.value / tile.rows) *
                            std::ceil(1. * p.columns.tiles.value / tile.columns) *
                            work(lowered, tile, splits, 1, true).instructions *
                            (width < std::min(lanes, 8) ? 1.1 : 1);
        if (cost < least) best = tile, least = cost;
      }
    }
    return best;
  }

  Work work(const Lowered& lowered, const Tile& tile, int splits, double turns,
            bool aligned) const {
    const double lanes = column_lanes(lowered), fours = fours_of(lowered);
    const double taps = lowered.mean_depth / lowered.gemm.conv.group_inputs;
    const double chunks = turns * std::ceil(fours / tile.chunk);
    const double steps = taps * std::max(turns * std::ceil(fours / splits), chunks);
    const double patch = turns * fours * double(tile.patch_pixels) / threads;
    const double stagings = tile.held == fours ? 1 : chunks;
    const double weights = stagings * taps * tile.held * lanes * slices / threads;
    const double waits = stagings * std::ceil(weights / stagings);
    const double stores = turns * std::ceil(1. * pixels * slices / splits);
    Work work;
    work.code_instructions = pixels * (columns * channels + 2) + slices * channels + 12;
    work.instructions =
        130 + 30 * slices + steps * work.code_instructions +
        chunks * (50 + loads * (channels == 3 ? 14 : 7)) + turns * (loads * 14 + 40) +
        waits * (35 + 6 * channels) +
        stores * ((aligned ? 22 : 55) + (splits_channels ? 80 + 5 * splits : 14. / slices));
    work.near_bytes = steps * 5.6 * (pixels * (lanes > 1 ? 1 : 2) + slices * channels) +
                      (patch + weights * channels) * 28 + stores * (aligned ? 22 : 90);
    // A short chunk uses only a part of what is fetched for it.
    work.far_bytes = 2.3 * (patch * 4 * channels * (tile.chunk < fours ? 1 + 2. / tile.chunk : 1) +
                            weights * channels * 16 + stores * 16);
    work.round_trips =
        round_trips((splits_channels ? 1.2 : 0.6) + chunks * 1.15 + waits * 0.77, chunks, waits);
    work.registers = std::min(50 + pixels * (columns + 4) + 5 * loads, 128);
    return work;
  }
};

}  // namespace

void add_dense_thin(GpuBackend& backend) {
  add_family<DenseThin>(backend, "dense_thin", {DENSE_THIN_VARIANTS(VARIANT)});
}

}  // namespace mtlconv::gpu
