// NVIDIA's matrix tile: the counterpart of shaders/apple/tile.h, which describes each
// function. float16 goes to the tensor cores; float32 is plain FMA, since theirs would be TF32.
#pragma once

#include "shared.h"
#include "warpgroup.h"

#define LEAN_TILES false

template <typename T, int TM, int TN, int WM>
struct Tile;

// Only lean tiles start from a row, and only they and float32 ones are stored whole.
template <typename Sums>
__device__ void start_from_row(Sums&, Source<float>, uint);
template <typename Sums>
__device__ void write_tile(Sums&, Sink<float>, uint, uint, uint);

// The accumulators of mma.m16n8k16, and of wgmma alike: lane l has columns 2 * (l % 4) and the
// next, of rows l / 4 and l / 4 + 8.
template <int TM, int TN, int WM>
struct Tile<half, TM, TN, WM> {
  static constexpr bool BY_WARPGROUP = kHasWarpgroups && WM % 4 == 0;
  float4 sums[TM / 16][TN / 8];
  uint a, b;  // The first slot in each operand: the lane's, or the warpgroup's.
};

// The lanes form a grid, and each has every TALLth row of every WIDEth slice of 4 columns.
template <int TM, int TN, int WM>
struct Tile<float, TM, TN, WM> {
  static constexpr bool BY_WARPGROUP = false;
  static constexpr uint WIDE = TN % 64 == 0 ? 8 : TN % 16 == 0 ? 4 : 2;
  static constexpr uint TALL = 32 / WIDE;
  static constexpr uint OWN_ROWS = TM / TALL, OWN_SLICES = TN / 4 / WIDE;
  float4 sums[OWN_ROWS][OWN_SLICES];
  static constexpr uint PATTERNS = TALL < 8 ? 8 / TALL : 1;  // Rows 8 apart are permuted alike.
  uint a[PATTERNS], b;
};

template <int BK, int BN, int TM, int TN, int WM>
METAL_FUNC void start(Tile<half, TM, TN, WM>& tile, uint row, uint column, uint simd_lane) {
  tile = {};
  if constexpr (Tile<half, TM, TN, WM>::BY_WARPGROUP) {
    static_assert(TN == BN);
    tile.a = WM == 4 ? 0 : __shfl_sync(~0u, swizzled<BK / 8>(row / 64 * 64, 0), 0);
  } else {
    tile.a = pinned(a_slot<half, BK>(row + simd_lane % 16, simd_lane / 16));
    tile.b = pinned(b_slot<half, BN>(simd_lane % 16, column / 8 + simd_lane / 16));
  }
}

template <int BK, int BN, int TM, int TN, int WM>
METAL_FUNC void start(Tile<float, TM, TN, WM>& tile, uint row, uint column, uint simd_lane) {
  using Own = Tile<float, TM, TN, WM>;
  tile = {};
  UNROLL for (uint i = 0; i < Own::PATTERNS; ++i) {
    tile.a[i] = a_slot<float, BK>(row + i * Own::TALL + simd_lane / Own::WIDE, 0);
  }
  tile.b = b_slot<float, BN>(0, column / 4 + simd_lane % Own::WIDE);
}

METAL_FUNC float4 read_slot_at(uint address) {
  float4 v;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "r"(address));
  return v;
}

// Four 8x8 matrices, each lane giving the address of one row.
METAL_FUNC uint4 load_matrices(uint address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address));
  return m;
}

METAL_FUNC uint4 load_transposed_matrices(uint address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address));
  return m;
}

METAL_FUNC uint2 load_two_transposed(uint address) {
  uint2 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(m.x), "=r"(m.y)
               : "r"(address));
  return m;
}

METAL_FUNC void mma(float4& sums, uint4 a, uint b_top, uint b_bottom) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_top), "r"(b_bottom));
}

// A warpgroup only starts it: see await_products().
template <int BK, int BN, int TM, int TN, int WM>
METAL_FUNC void multiply_add(Tile<half, TM, TN, WM>& tile, Shared a, Shared b) {
  constexpr uint BAND = WM * 16 * BK * 2;  // In bytes, as are all the offsets here.
  const uint own_a = shared_address(a, tile.a);
  const uint own_b = shared_address(b, tile.b);
  if constexpr (Tile<half, TM, TN, WM>::BY_WARPGROUP) {
    const auto a_parts = operand<BK / 8>(own_a), b_parts = operand<BN / 8>(own_b);
    start_wgmmas();
    UNROLL for (uint k = 0; k < BK; k += 16) {
      UNROLL for (uint i = 0; i < TM / 16; ++i) {
        wgmma(tile.sums[i], a_parts + (k * 2 + i * BAND) / 16, b_parts + k * BN * 2 / 16);
      }
    }
    end_wgmmas();
  } else {
    // Going along a permuted row is an exclusive or on the address; anything else is an offset.
    UNROLL for (uint k = 0; k < BK; k += 16) {
      uint4 a_parts[TM / 16];
      UNROLL for (uint i = 0; i < TM / 16; ++i) {
        a_parts[i] = load_matrices((own_a ^ k * 2) + i * BAND);
      }
      UNROLL for (uint j = 0; j < TN / 8; j += 2) {
        const uint4 b_parts =
            load_transposed_matrices((own_b ^ j % 8 * 16) + j / 8 * 1024 + k * BN * 2);
        UNROLL for (uint i = 0; i < TM / 16; ++i) {
          mma(tile.sums[i][j], a_parts[i], b_parts.x, b_parts.y);
          mma(tile.sums[i][j + 1], a_parts[i], b_parts.z, b_parts.w);
        }
      }
    }
  }
}

template <int BK, int BN, int TM, int TN, int WM>
METAL_FUNC void multiply_add(Tile<float, TM, TN, WM>& tile, Shared a, Shared b) {
  static_assert(BK <= 32, "a row of A is one swizzled block");
  using Own = Tile<float, TM, TN, WM>;
  const uint own_b = shared_address(b, tile.b);
  UNROLL for (uint chunk = 0; chunk < BK / 4; ++chunk) {
    float4 a_parts[Own::OWN_ROWS];
    UNROLL for (uint i = 0; i < Own::OWN_ROWS; ++i) {
      const uint own_a = shared_address(a, tile.a[i % Own::PATTERNS]);
      const uint row = i * Own::TALL / 16 * 16 * WM + i * Own::TALL % 16 / 8 * 8;
      a_parts[i] = read_slot_at((own_a ^ chunk * 16) + row * BK * 4);
    }
    UNROLL for (uint k = 0; k < 4; ++k) {
      UNROLL for (uint j = 0; j < Own::OWN_SLICES; ++j) {
        const float4 b_parts = read_slot_at(own_b + (chunk * 4 + k) * BN * 4 + j * Own::WIDE * 16);
        UNROLL for (uint i = 0; i < Own::OWN_ROWS; ++i) {
          tile.sums[i][j] = fma(float4(a_parts[i][k]), b_parts, tile.sums[i][j]);
        }
      }
    }
  }
}

// Until at most PENDING calls of multiply_add() are still running.
template <int PENDING, typename Sums>
METAL_FUNC void await_products(Sums& tile) {
  if constexpr (Sums::BY_WARPGROUP) {
    await_wgmmas<PENDING>();
    if (PENDING > 0) return;
    // Or the compiler could read the sums before the wait.
    UNROLL for (auto& band : tile.sums) {
      UNROLL for (float4& v : band) asm volatile("" : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w));
    }
  }
}

template <int BN, int TM, int TN, int WM>
METAL_FUNC void start_on_patch(Tile<half, TM, TN, WM>& tile, uint apart, uint row, uint column,
                               uint simd_lane) {
  tile = {};
  if constexpr (Tile<half, TM, TN, WM>::BY_WARPGROUP) {
    static_assert(TN == BN);
    tile.a = WM == 4 ? 0 : __shfl_sync(~0u, row / 64 * 8 * apart, 0);
  } else {
    tile.a = (row / 8 + simd_lane / 8 % 2) * apart + simd_lane % 8;
    tile.b = simd_lane / 8 % 2 * BN + column + simd_lane % 8;
  }
}

template <uint COUNT, int TM, int TN, int WM>
METAL_FUNC void wgmma_pairs(Tile<half, TM, TN, WM>& tile, uint a, uint apart, Shared pairs,
                            uint first, uint b) {
  const auto b_parts = plain_operand(b / 16 + (TN << 16), 8);
  uint a_parts[COUNT];
  UNROLL for (uint k = 0; k < COUNT; ++k) a_parts[k] = read_word(pairs, first + k) + a / 16;
  start_wgmmas();
  UNROLL for (uint k = 0; k < COUNT; ++k) {
    UNROLL for (uint i = 0; i < TM / 16; ++i) {
      wgmma(tile.sums[i], plain_operand(a_parts[k] + i * WM * 2 * apart, apart),
            b_parts + k * 2 * TN);
    }
  }
  end_wgmmas();
}

template <uint MOST, int BN, int TM, int TN, int WM>
METAL_FUNC void multiply_add_pairs(Tile<half, TM, TN, WM>& tile, Shared patch, uint apart,
                                   Shared pairs, uint first, uint count, Shared b) {
  const uint own_a = shared_address(patch, tile.a);
  const uint own_b = shared_address(b, tile.b);
  if constexpr (Tile<half, TM, TN, WM>::BY_WARPGROUP) {
    if (count >= MOST) return wgmma_pairs<MOST>(tile, own_a, apart, pairs, first, own_b);
    ROLLED for (uint k = 0; k < count; ++k) {
      wgmma_pairs<1>(tile, own_a, apart, pairs, first + k, own_b + k * 2 * BN * 16);
    }
  } else {
    UNROLL for (uint k = 0; k < MOST; ++k) {
      if (k >= count) break;
      const uint pair = read_word(pairs, first + k);
      const uint slot = (pair & 0xffff) + threadIdx.x / 16 % 2 * (pair >> 16);
      uint4 a_parts[TM / 16];
      UNROLL for (uint i = 0; i < TM / 16; ++i) {
        a_parts[i] = load_matrices(own_a + (slot + i * WM * 2 * apart) * 16);
      }
      UNROLL for (uint j = 0; j < TN / 8; ++j) {
        const uint2 b_parts = load_two_transposed(own_b + (k * 2 * BN + j * 8) * 16);
        UNROLL for (uint i = 0; i < TM / 16; ++i) {
          mma(tile.sums[i][j], a_parts[i], b_parts.x, b_parts.y);
        }
      }
    }
  }
}

template <int TM, int TN, int WM>
METAL_FUNC void write_tile(Tile<float, TM, TN, WM>& tile, Sink<float> sink, uint first, uint pitch,
                           uint columns) {
  using Own = Tile<float, TM, TN, WM>;
  const uint simd_lane = threadIdx.x % 32, column = simd_lane % Own::WIDE * 4;
  UNROLL for (uint i = 0; i < Own::OWN_ROWS; ++i) {
    const uint row = i * Own::TALL / 16 * 16 * WM + i * Own::TALL % 16 + simd_lane / Own::WIDE;
    const Sink<float> line = {sink.data + (first + row * pitch + column)};
    UNROLL for (uint j = 0; j < Own::OWN_SLICES; ++j) {
      write_if(column + j * Own::WIDE * 4 < columns, line, j * Own::WIDE * 4, tile.sums[i][j]);
    }
  }
}

template <int WIDTH, uint PITCH, int TM, int TN, int WM>
METAL_FUNC void write_band(Tile<half, TM, TN, WM>& tile, uint index, Shared band, uint simd_lane) {
  constexpr uint BANDS = TN / WIDTH;
  float2* own = reinterpret_cast<float2*>(band.slots + simd_lane / 4 * PITCH) + simd_lane % 4;
  UNROLL for (uint i = 0; i < TM / 16 * BANDS; ++i) {
    if (i != index) continue;
    UNROLL for (uint j = 0; j < WIDTH / 8; ++j) {
      const float4 sums = tile.sums[i / BANDS][i % BANDS * WIDTH / 8 + j];
      own[j * 4] = {sums.x, sums.y};
      own[j * 4 + 8 * PITCH * 2] = {sums.z, sums.w};
    }
  }
}

template <int WIDTH, uint PITCH, int TM, int TN, int WM>
METAL_FUNC void write_band(Tile<float, TM, TN, WM>& tile, uint index, Shared band, uint simd_lane) {
  using Own = Tile<float, TM, TN, WM>;
  constexpr uint BANDS = TN / WIDTH, ROWS_IN_BAND = 16 / Own::TALL;
  constexpr uint SLICES_IN_BAND = Own::OWN_SLICES / BANDS;
  float4* own = band.slots + simd_lane / Own::WIDE * PITCH + simd_lane % Own::WIDE;
  UNROLL for (uint i = 0; i < TM / 16 * BANDS; ++i) {
    if (i != index) continue;
    UNROLL for (uint row = 0; row < ROWS_IN_BAND; ++row) {
      UNROLL for (uint j = 0; j < SLICES_IN_BAND; ++j) {
        own[row * Own::TALL * PITCH + j * Own::WIDE] =
            tile.sums[i / BANDS * ROWS_IN_BAND + row][i % BANDS * SLICES_IN_BAND + j];
      }
    }
  }
}

template <int TM, int TN, int WM, typename Visitor>
METAL_FUNC void visit_sums(Tile<half, TM, TN, WM>& tile, Visitor visitor, Shared, uint simd_lane) {
  UNROLL for (uint j = 0; j < TN / 8; ++j) {
    const uint column = j * 8 + simd_lane % 4 * 2;
    const float2 first = column_start(float2(), visitor, column);
    UNROLL for (uint i = 0; i < TM / 16; ++i) {
      const float4 sums = tile.sums[i][j];
      visit(visitor, i * 16 * WM + simd_lane / 4, column, float2(sums.x, sums.y) + first);
      visit(visitor, i * 16 * WM + simd_lane / 4 + 8, column, float2(sums.z, sums.w) + first);
    }
  }
  __syncwarp();
}

template <int TM, int TN, int WM, typename Visitor>
METAL_FUNC void visit_sums(Tile<float, TM, TN, WM>& tile, Visitor visitor, Shared, uint simd_lane) {
  using Own = Tile<float, TM, TN, WM>;
  UNROLL for (uint j = 0; j < Own::OWN_SLICES; ++j) {
    const uint column = (j * Own::WIDE + simd_lane % Own::WIDE) * 4;
    const float4 first = column_start(float4(), visitor, column);
    UNROLL for (uint i = 0; i < Own::OWN_ROWS; ++i) {
      const uint row = i * Own::TALL / 16 * 16 * WM + i * Own::TALL % 16 + simd_lane / Own::WIDE;
      visit(visitor, row, column, tile.sums[i][j] + first);
    }
  }
  __syncwarp();
}
