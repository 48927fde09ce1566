// NVIDIA's matrix tile and staging: the counterpart of shaders/apple/tile.h, which describes each
// function. float16 goes to the tensor cores; float32 is plain FMA, since theirs would be TF32.
#pragma once

#include "staging.h"
#include "warpgroup.h"

template <typename T, int ROWS, int COLUMNS, int DOWN>
struct Tile;

// The accumulators of mma.m16n8k16, and of wgmma alike: lane l has columns 2 * (l % 4) and the
// next, of rows l / 4 and l / 4 + 8.
template <int ROWS, int COLUMNS, int DOWN>
struct Tile<half, ROWS, COLUMNS, DOWN> {
  static constexpr bool BY_WARPGROUP = kHasWarpgroups && DOWN % 4 == 0;
  float4 sums[ROWS / 16][COLUMNS / 8];
  uint left, right;  // The first slot in each operand: the lane's, or the warpgroup's.
};

// The lanes form a grid, and each has every TALLth row of every WIDEth slice of 4 columns.
template <int ROWS, int COLUMNS, int DOWN>
struct Tile<float, ROWS, COLUMNS, DOWN> {
  static constexpr bool BY_WARPGROUP = false;
  static constexpr uint WIDE = COLUMNS % 64 == 0 ? 8 : COLUMNS % 16 == 0 ? 4 : 2;
  static constexpr uint TALL = 32 / WIDE;
  static constexpr uint OWN_ROWS = ROWS / TALL, OWN_SLICES = COLUMNS / 4 / WIDE;
  float4 sums[OWN_ROWS][OWN_SLICES];
  static constexpr uint PATTERNS = TALL < 8 ? 8 / TALL : 1;  // Rows 8 apart are permuted alike.
  uint left[PATTERNS], right;
};

template <int PENDING, typename Consumer>
METAL_FUNC void await_stages(Consumer&) {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");

  if constexpr (Consumer::BY_WARPGROUP) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <int DEPTH, int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void start(Tile<half, ROWS, COLUMNS, DOWN>& tile, uint row, uint column, uint lane) {
  tile = {};
  if constexpr (Tile<half, ROWS, COLUMNS, DOWN>::BY_WARPGROUP) {
    static_assert(COLUMNS == WIDTH);
    tile.left = DOWN == 4 ? 0 : __shfl_sync(~0u, swizzled<DEPTH / 8>(row / 64 * 64, 0), 0);
  } else {
    tile.left = pinned(left_slot<half, DEPTH>(row + lane % 16, lane / 16));
    tile.right = pinned(right_slot<half, WIDTH>(lane % 16, column / 8 + lane / 16));
  }
}

template <int DEPTH, int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void start(Tile<float, ROWS, COLUMNS, DOWN>& tile, uint row, uint column, uint lane) {
  using Own = Tile<float, ROWS, COLUMNS, DOWN>;
  tile = {};
  UNROLL for (uint i = 0; i < Own::PATTERNS; ++i) {
    tile.left[i] = left_slot<float, DEPTH>(row + i * Own::TALL + lane / Own::WIDE, 0);
  }
  tile.right = right_slot<float, WIDTH>(0, column / 4 + lane % Own::WIDE);
}

METAL_FUNC float4 load_slot(uint address) {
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

METAL_FUNC void mma(float4& sums, uint4 left, uint right_top, uint right_bottom) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_top), "r"(right_bottom));
}

template <int DEPTH, int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void multiply_add(Tile<half, ROWS, COLUMNS, DOWN>& tile, Staging left, Staging right) {
  constexpr uint BAND = DOWN * 16 * DEPTH * 2;  // In bytes, as are all the offsets here.
  const uint own_left = shared_address(left, tile.left);
  const uint own_right = shared_address(right, tile.right);
  if constexpr (Tile<half, ROWS, COLUMNS, DOWN>::BY_WARPGROUP) {
    const auto lefts = operand<DEPTH / 8>(own_left), rights = operand<WIDTH / 8>(own_right);
    start_wgmmas();
    UNROLL for (uint k = 0; k < DEPTH; k += 16) {
      UNROLL for (uint i = 0; i < ROWS / 16; ++i) {
        wgmma(tile.sums[i], lefts + (k * 2 + i * BAND) / 16, rights + k * WIDTH * 2 / 16);
      }
    }
    finish_wgmmas();
  } else {
    // Going along a permuted row is an exclusive or on the address; anything else is an offset.
    UNROLL for (uint k = 0; k < DEPTH; k += 16) {
      uint4 lefts[ROWS / 16];
      UNROLL for (uint i = 0; i < ROWS / 16; ++i) {
        lefts[i] = load_matrices((own_left ^ k * 2) + i * BAND);
      }
      UNROLL for (uint j = 0; j < COLUMNS / 8; j += 2) {
        const uint4 rights =
            load_transposed_matrices((own_right ^ j % 8 * 16) + j / 8 * 1024 + k * WIDTH * 2);
        UNROLL for (uint i = 0; i < ROWS / 16; ++i) {
          mma(tile.sums[i][j], lefts[i], rights.x, rights.y);
          mma(tile.sums[i][j + 1], lefts[i], rights.z, rights.w);
        }
      }
    }
  }
}

template <int DEPTH, int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void multiply_add(Tile<float, ROWS, COLUMNS, DOWN>& tile, Staging left, Staging right) {
  using Own = Tile<float, ROWS, COLUMNS, DOWN>;
  const uint own_right = shared_address(right, tile.right);
  UNROLL for (uint chunk = 0; chunk < DEPTH / 4; ++chunk) {
    float4 lefts[Own::OWN_ROWS];
    UNROLL for (uint i = 0; i < Own::OWN_ROWS; ++i) {
      const uint own_left = shared_address(left, tile.left[i % Own::PATTERNS]);
      const uint row = i * Own::TALL / 16 * 16 * DOWN + i * Own::TALL % 16 / 8 * 8;
      lefts[i] = load_slot((own_left ^ chunk * 16) + row * DEPTH * 4);
    }
    UNROLL for (uint k = 0; k < 4; ++k) {
      UNROLL for (uint j = 0; j < Own::OWN_SLICES; ++j) {
        const float4 rights =
            load_slot(own_right + (chunk * 4 + k) * WIDTH * 4 + j * Own::WIDE * 16);
        UNROLL for (uint i = 0; i < Own::OWN_ROWS; ++i) {
          tile.sums[i][j] = fma(float4(lefts[i][k]), rights, tile.sums[i][j]);
        }
      }
    }
  }
}

template <int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void start_on_patch(Tile<half, ROWS, COLUMNS, DOWN>& tile, uint row, uint column,
                               uint lane) {
  tile = {};
  if constexpr (Tile<half, ROWS, COLUMNS, DOWN>::BY_WARPGROUP) {
    static_assert(COLUMNS == WIDTH && DOWN == 4);
  } else {
    tile.left = row + lane % 16;
    tile.right = lane / 8 % 2 * WIDTH + column + lane % 8;
  }
}

template <uint COUNT, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void wgmma_pairs(Tile<half, ROWS, COLUMNS, DOWN>& tile, uint left, Staging pairs,
                            uint first, uint right) {
  const auto rights = plain_operand(right / 16 + (COLUMNS << 16));
  uint lefts[COUNT];
  UNROLL for (uint k = 0; k < COUNT; ++k) lefts[k] = read_word(pairs, first + k) + left / 16;
  start_wgmmas();
  UNROLL for (uint k = 0; k < COUNT; ++k) {
    UNROLL for (uint i = 0; i < ROWS / 16; ++i) {
      wgmma(tile.sums[i], plain_operand(lefts[k] + i * DOWN * 16), rights + k * 2 * COLUMNS);
    }
  }
  finish_wgmmas();
}

template <uint MOST, int WIDTH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void multiply_add_pairs(Tile<half, ROWS, COLUMNS, DOWN>& tile, Staging patch,
                                   Staging pairs, uint first, uint count, Staging right) {
  const uint own_left = shared_address(patch, tile.left);
  const uint own_right = shared_address(right, tile.right);
  if constexpr (Tile<half, ROWS, COLUMNS, DOWN>::BY_WARPGROUP) {
    if (count >= MOST) return wgmma_pairs<MOST>(tile, own_left, pairs, first, own_right);
    ROLLED for (uint k = 0; k < count; ++k) {
      wgmma_pairs<1>(tile, own_left, pairs, first + k, own_right + k * 2 * WIDTH * 16);
    }
  } else {
    UNROLL for (uint k = 0; k < MOST; ++k) {
      if (k >= count) break;
      const uint pair = read_word(pairs, first + k);
      const uint slot = (pair & 0xffff) + threadIdx.x / 16 % 2 * (pair >> 16);
      uint4 lefts[ROWS / 16];
      UNROLL for (uint i = 0; i < ROWS / 16; ++i) {
        lefts[i] = load_matrices(own_left + (slot + i * DOWN * 16) * 16);
      }
      UNROLL for (uint j = 0; j < COLUMNS / 8; ++j) {
        const uint2 rights = load_two_transposed(own_right + (k * 2 * WIDTH + j * 8) * 16);
        UNROLL for (uint i = 0; i < ROWS / 16; ++i) {
          mma(tile.sums[i][j], lefts[i], rights.x, rights.y);
        }
      }
    }
  }
}

template <int WIDTH, uint PITCH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void store_band(Tile<half, ROWS, COLUMNS, DOWN>& tile, uint index, Staging band,
                           uint lane) {
  constexpr uint BANDS = COLUMNS / WIDTH;
  float2* own = reinterpret_cast<float2*>(band.slots + lane / 4 * PITCH) + lane % 4;
  UNROLL for (uint i = 0; i < ROWS / 16 * BANDS; ++i) {
    if (i != index) continue;
    UNROLL for (uint j = 0; j < WIDTH / 8; ++j) {
      const float4 sums = tile.sums[i / BANDS][i % BANDS * WIDTH / 8 + j];
      own[j * 4] = {sums.x, sums.y};
      own[j * 4 + 8 * PITCH * 2] = {sums.z, sums.w};
    }
  }
}

template <int WIDTH, uint PITCH, int ROWS, int COLUMNS, int DOWN>
METAL_FUNC void store_band(Tile<float, ROWS, COLUMNS, DOWN>& tile, uint index, Staging band,
                           uint lane) {
  using Own = Tile<float, ROWS, COLUMNS, DOWN>;
  constexpr uint BANDS = COLUMNS / WIDTH, ROWS_IN_BAND = 16 / Own::TALL;
  constexpr uint SLICES_IN_BAND = Own::OWN_SLICES / BANDS;
  float4* own = band.slots + lane / Own::WIDE * PITCH + lane % Own::WIDE;
  UNROLL for (uint i = 0; i < ROWS / 16 * BANDS; ++i) {
    if (i != index) continue;
    UNROLL for (uint row = 0; row < ROWS_IN_BAND; ++row) {
      UNROLL for (uint j = 0; j < SLICES_IN_BAND; ++j) {
        own[row * Own::TALL * PITCH + j * Own::WIDE] =
            tile.sums[i / BANDS * ROWS_IN_BAND + row][i % BANDS * SLICES_IN_BAND + j];
      }
    }
  }
}
