// The short way from NVIDIA's tile to device memory, for float16 results with no slopes: the
// counterpart of shaders/apple/packed.h. Each lane finishes its own sums, so only halves pass
// through shared memory, a band of 16 rows at a time.
#pragma once

#include "tile.h"

// A lane's two results in the upper 8 rows of a band, and the two below them.
struct Results {
  half2 upper, lower;
};

// Rounding keeps order, so it may come before the clamp.
template <typename Store>
METAL_FUNC Results results_of(float4 sums, uint column, const Store& store) {
  const float2 bias =
      reinterpret_cast<const float2*>(store.bias.slots)[column / 2 + threadIdx.x % 4];
  const auto finished = [&](float left, float right) {
    const half2 rounded = __floats2half2_rn(left + bias.x, right + bias.y);
    return __hmax2_nan(__hmin2_nan(rounded, __float2half2_rn(store.e.p.high)),
                       __float2half2_rn(store.e.p.low));
  };
  return {finished(sums.x, sums.y), finished(sums.z, sums.w)};
}

// Rows that follow one another in memory make one run, whatever their width. They lie so in shared
// memory too, at the same alignment, and leave in whole slots but for the run's ends.
template <int TM, int TN, int WM, typename Store, typename Params>
METAL_FUNC void store_runs(Tile<half, TM, TN, WM>& tile, const Store& store, Shared shared,
                           const Params& p) {
  const Shared band = advance(shared, threadIdx.x / 32 * (2 * TN + 2));
  half* const elements = reinterpret_cast<half*>(band.slots);
  const uint simd_lane = threadIdx.x % 32, own = simd_lane % 4 * 2;
  // One step of a large batch may start anywhere.
  const uint skew = reinterpret_cast<size_t>(store.e.y.data) / sizeof(half) % 8;
  const Sink<half> y = {store.e.y.data - skew};
  const uint cuts = column_spot(store, 0, p).cuts;
  UNROLL for (uint i = 0; i < TM / 16; ++i) {
    const auto spot = row_spot(store, i * 16 * WM + simd_lane % 16, p);
    const bool exists = (spot.cuts & cuts) == 0;
    const uint offset = spot.offset + skew;
    const uint first = __reduce_min_sync(~0u, exists ? offset : ~0u);
    const uint end = __reduce_max_sync(~0u, exists ? offset + store.columns : 0);
    if (end == 0) continue;
    const uint base = first / 8 * 8, place = exists ? offset - base : ~0u;
    const uint upper = __shfl_sync(~0u, place, simd_lane / 4);
    const uint lower = __shfl_sync(~0u, place, simd_lane / 4 + 8);
    const auto put = [&](uint row, int column, half2 pair) {
      const int rest = row == ~0u ? 0 : int(store.columns - own);
      half* const line = elements + row + own;
      if (column < rest) line[column] = pair.x;
      if (column + 1 < rest) line[column + 1] = pair.y;
    };
    UNROLL for (int j = 0; j < TN / 8; ++j) {
      const Results results = results_of(tile.sums[i][j], j * 8, store);
      put(upper, j * 8, results.upper);
      put(lower, j * 8, results.lower);
    }
    __syncwarp();
    const uint last = (end - base) / 8;
    UNROLL for (uint done = 0; done < 2 * TN; done += 32) {
      const uint slot = (first > base) + done + simd_lane;
      write_if(slot < last, y, base + slot * 8, read_words(band, min(slot, last)));
    }
    const uint element = (simd_lane < 8 ? 0 : last * 8) + simd_lane % 8;
    const bool is_left = simd_lane < 8 ? first > base : simd_lane < 16;
    if (is_left && base + element >= first && base + element < end) {
      y.data[base + element] = elements[element];
    }
    __syncwarp();
  }
}

// Each row of a band has WIDTH results and then its spot.
template <int TN>
struct Band {
  static constexpr uint WIDTH = TN % 64 == 0 ? 64 : TN > 96 ? TN / 2 : TN, COUNT = TN / WIDTH;
  // Odd, so that a column's rows lie in different banks.
  static constexpr uint PITCH = (WIDTH / 8 + 1) | 1;
  Shared rows;
};

// Gives its rows the spots of the `index`th band, counting along rows.
template <int WM, int TN, typename Store, typename Params>
METAL_FUNC void place(Band<TN> band, uint index, const Store& store, const Params& p) {
  const uint simd_lane = threadIdx.x % 32;
  if (index % Band<TN>::COUNT != 0) return;
  const auto spot = row_spot(store, index / Band<TN>::COUNT * 16 * WM + simd_lane, p);
  if (simd_lane >= 16) return;
  write_words(band.rows, simd_lane * Band<TN>::PITCH + Band<TN>::WIDTH / 8,
              uint4(spot.offset, spot.cuts, 0, 0));
}

// Brings the residual to where the results will be, LANES slots of a row at a time.
template <uint LANES, int TN, typename Store, typename Params>
METAL_FUNC void load_residual(Band<TN> band, uint first_column, const Store& store,
                              const Params& p) {
  __syncwarp();
  const uint index = threadIdx.x % LANES, column = first_column + index * 8;
  if (index < Band<TN>::WIDTH / 8 && column < store.columns) {
    const auto across = column_spot(store, column, p);
    UNROLL for (uint row = 0; row < 16; row += 32 / LANES) {
      const Shared line = advance(band.rows, (row + threadIdx.x % 32 / LANES) * Band<TN>::PITCH);
      const uint4 spot = read_words(line, Band<TN>::WIDTH / 8);
      copy_slot<false>(line, index, store.e.residual, spot.x + across.offset,
                       (spot.y & across.cuts) == 0);
    }
  }
  await_copies();
  __syncwarp();
}

// Fills it with that band's results. With `adds` it holds their residual.
template <int TM, int TN, int WM, typename Store>
METAL_FUNC void fill(Band<TN> band, Tile<half, TM, TN, WM>& tile, uint index, const Store& store,
                     bool adds) {
  constexpr uint WIDTH = Band<TN>::WIDTH, COUNT = Band<TN>::COUNT, PITCH = Band<TN>::PITCH;
  const uint simd_lane = threadIdx.x % 32;
  half2* own = reinterpret_cast<half2*>(band.rows.slots + simd_lane / 4 * PITCH) + simd_lane % 4;
  UNROLL for (uint i = 0; i < TM / 16 * COUNT; ++i) {
    if (i != index) continue;
    UNROLL for (uint j = 0; j < WIDTH / 8; ++j) {
      const uint column = i % COUNT * WIDTH + j * 8;
      float4 sums = tile.sums[i / COUNT][column / 8];
      if (adds) {
        const float2 upper = __half22float2(own[j * 4]);
        const float2 lower = __half22float2(own[j * 4 + 8 * PITCH * 4]);
        sums += float4(upper.x, upper.y, lower.x, lower.y);
      }
      const Results results = results_of(sums, column, store);
      own[j * 4] = results.upper;
      own[j * 4 + 8 * PITCH * 4] = results.lower;
    }
  }
  __syncwarp();
}

// In a loop, which the registers that hold the sums would not allow.
template <int TN, typename Store>
METAL_FUNC void smooth_band(Band<TN> band, const Store& store) {
  constexpr uint ROW_SLOTS = Band<TN>::WIDTH / 8;
  ROLLED for (uint index = threadIdx.x % 32; index < 16 * ROW_SLOTS; index += 32) {
    const uint slot = index / ROW_SLOTS * Band<TN>::PITCH + index % ROW_SLOTS;
    const uint4 bits = read_words(band.rows, slot);
    const Half4 low = narrowed(smoothed(store, widened(Half4{{bits.x}, {bits.y}})));
    const Half4 high = narrowed(smoothed(store, widened(Half4{{bits.z}, {bits.w}})));
    write_words(band.rows, slot, uint4(low.low.bits, low.high.bits, high.low.bits, high.high.bits));
  }
  __syncwarp();
}

// LANES lanes take neighbouring Bits of a row, from the `first` on, and the others further rows.
template <typename Bits, uint LANES, int TN, typename Store, typename Params>
METAL_FUNC void store_columns(Band<TN> band, uint first_column, uint first, const Store& store,
                              const Params& p) {
  constexpr uint SIZE = sizeof(Bits) / sizeof(half);
  const uint index = first + threadIdx.x % LANES, column = first_column + index * SIZE;
  if (index >= Band<TN>::WIDTH / SIZE || column >= store.columns) return;
  auto across = column_spot(store, column, p);
  if (SIZE == 1) across = placed(across, store.e);
  UNROLL for (uint row = 0; row < 16; row += 32 / LANES) {
    const Shared line = advance(band.rows, (row + threadIdx.x % 32 / LANES) * Band<TN>::PITCH);
    const uint4 spot = read_words(line, Band<TN>::WIDTH / 8);
    write_if((spot.y & across.cuts) == 0, store.e.y, spot.x + across.offset,
             reinterpret_cast<const Bits*>(line.slots)[index]);
  }
}

template <typename Bits, int TN, typename Store, typename Params>
METAL_FUNC void store_narrow(Band<TN> band, uint first_column, const Store& store,
                             const Params& p) {
  const uint count =
      min(store.columns - first_column, +Band<TN>::WIDTH) / (sizeof(Bits) / sizeof(half));
  uint done = 0;
  ROLLED for (; done + 16 < count; done += 32)
      store_columns<Bits, 32>(band, first_column, done, store, p);
  ROLLED for (; done < count; done += 8) store_columns<Bits, 8>(band, first_column, done, store, p);
}

template <int TM, int TN, int WM, typename Store, typename Params>
METAL_FUNC bool store_packed(Tile<half, TM, TN, WM>& tile, const Store& store, Shared shared,
                             const Params& p) {
  if (store.size == 0) return false;
  if (store.in_runs) return store_runs(tile, store, shared, p), true;
  constexpr uint WIDTH = Band<TN>::WIDTH, COUNT = Band<TN>::COUNT;
  const Band<TN> band = {advance(shared, threadIdx.x / 32 * 16 * Band<TN>::PITCH)};
  constexpr uint LANES = WIDTH > 64 ? 16 : WIDTH > 32 ? 8 : WIDTH > 16 ? 4 : 2;
  if (store.size == 8 && store.e.p.smooth == 0 && store.e.p.has_residual == 0) {
    UNROLL for (uint index = 0; index < TM / 16 * COUNT; ++index) {
      place<WM>(band, index, store, p);
      fill(band, tile, index, store, false);
      store_columns<uint4, LANES>(band, index % COUNT * WIDTH, 0, store, p);
      __syncwarp();
    }
    return true;
  }
  ROLLED for (uint index = 0; index < TM / 16 * COUNT; ++index) {
    const uint first_column = index % COUNT * WIDTH;
    if (first_column >= store.columns) continue;
    place<WM>(band, index, store, p);
    if (store.e.p.has_residual != 0) {
      load_residual<LANES>(band, first_column, store, p);
      fill(band, tile, index, store, true);
    } else {
      fill(band, tile, index, store, false);
    }
    if (store.e.p.smooth != 0) smooth_band(band, store);
    if (store.size == 8) {
      store_columns<uint4, LANES>(band, first_column, 0, store, p);
    } else if (store.size == 1) {
      store_narrow<unsigned short>(band, first_column, store, p);
    } else {
      store_narrow<uint>(band, first_column, store, p);
    }
    __syncwarp();
  }
  return true;
}

template <int TM, int TN, int WM, typename Store, typename Params>
METAL_FUNC bool store_packed(Tile<float, TM, TN, WM>&, const Store&, Shared, const Params&) {
  return false;
}
