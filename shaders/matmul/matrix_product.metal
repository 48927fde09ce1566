// Products of two batches of matrices on the platform's matrix tile. A threadgroup makes BM x BN
// sums, BK deep at each step, and has WM x WN SIMD groups.
#include "common.h"
#include "matmul/matrix_product.h"
#include "pipeline.h"

// Brings each step's HEIGHT x WIDTH elements of A, or of B, into threadgroup memory at slot FIRST.
// Neighbouring threads take neighbouring slots, or single elements if the rows are not aligned.
template <typename T, bool IS_A, int HEIGHT, int WIDTH, uint FIRST, int THREADS, bool GATHER>
struct BlockLoader {
  enum : uint {
    GATHERS = GATHER,
    SIZE = 16 / sizeof(T),  // Of a slot.
    ROW_SLOTS = WIDTH / SIZE,
    COUNT = HEIGHT * ROW_SLOTS / THREADS,
  };
  Source<T> matrix;
  uint slots[COUNT];
  uint row;  // Where the first step's block starts.
  uint column;
  uint tid;
};

template <typename T, bool IS_A, int WIDTH>
METAL_FUNC uint operand_slot(uint row, uint chunk) {
  return IS_A ? a_slot<T, WIDTH>(row, chunk) : b_slot<T, WIDTH>(row, chunk);
}

template <typename T, bool IS_A, int HEIGHT, int WIDTH, uint FIRST, int THREADS, bool GATHER>
METAL_FUNC void start(thread BlockLoader<T, IS_A, HEIGHT, WIDTH, FIRST, THREADS, GATHER>& loader,
                      Source<T> matrix, uint row, uint column, uint tid) {
  using Loader = BlockLoader<T, IS_A, HEIGHT, WIDTH, FIRST, THREADS, GATHER>;
  UNROLL for (uint i = 0; i < Loader::COUNT; ++i) {
    const uint index = tid + i * THREADS;
    loader.slots[i] =
        FIRST + operand_slot<T, IS_A, WIDTH>(index / Loader::ROW_SLOTS, index % Loader::ROW_SLOTS);
  }
  loader.matrix = matrix;
  loader.row = row;
  loader.column = column;
  loader.tid = tid;
}

template <typename T, bool IS_A, int HEIGHT, int WIDTH, uint FIRST, int THREADS, bool GATHER>
METAL_FUNC void load(thread BlockLoader<T, IS_A, HEIGHT, WIDTH, FIRST, THREADS, GATHER>& loader,
                     Shared stage, uint k, CONSTANT(MatMulParams) p) {
  using Loader = BlockLoader<T, IS_A, HEIGHT, WIDTH, FIRST, THREADS, GATHER>;
  constexpr uint SIZE = Loader::SIZE, ROW_SLOTS = Loader::ROW_SLOTS, COUNT = Loader::COUNT;
  const uint rows = IS_A ? p.a.rows : p.b.rows, columns = IS_A ? p.a.columns : p.b.columns;
  const uint top = loader.row + (IS_A ? 0 : k), left = loader.column + (IS_A ? k : 0);

  if (!GATHER || (IS_A ? p.a.aligned : p.b.aligned) != 0) {
    const uint column = left + loader.tid % ROW_SLOTS * SIZE;
    uint offsets[COUNT];
    bool present[COUNT];
    UNROLL for (uint i = 0; i < COUNT; ++i) {
      const uint row = top + loader.tid / ROW_SLOTS + i * (THREADS / ROW_SLOTS);
      offsets[i] = row * columns + column;
      present[i] = row < rows && column < columns;
    }
    copy_slots<false>(stage, loader.slots, loader.matrix, offsets, present);
    return;
  }
  // A thread takes every STEPth row, and waits once for each BATCH of them.
  constexpr uint STEP = THREADS / WIDTH, BATCH = LEAN_TILES ? 8 : COUNT * SIZE;
  const uint row = loader.tid / WIDTH, column = loader.tid % WIDTH;
  ROLLED for (uint done = 0; done < HEIGHT; done += BATCH * STEP) {
    Fetched<T> fetched[BATCH];
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      const uint down = top + done + row + i * STEP;
      fetched[i] = fetch(down < rows && left + column < columns, loader.matrix,
                         down * columns + left + column);
    }
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      // Rows 8 apart are 8 rows' worth of slots apart.
      const uint slot = FIRST + operand_slot<T, IS_A, WIDTH>(row + i * STEP % 8, column / SIZE) +
                        (done + i * STEP / 8 * 8) * ROW_SLOTS;
      write_element(stage, slot * SIZE + column % SIZE, fetched[i]);
    }
  }
}

// Stores 16 rows of WIDTH sums from threadgroup memory, at `row` and `column` of the result that
// starts at `first`.
template <uint WIDTH, typename T>
METAL_FUNC void store_band(Shared band, Sink<T> y, uint first, uint row, uint column,
                           CONSTANT(MatMulParams) p, uint simd_lane) {
  constexpr uint PITCH = MATRIX_BAND_PITCH(WIDTH);
  const uint size = p.b.aligned != 0 ? 4 : 1;
  ROLLED for (uint index = simd_lane * size; index < 16 * WIDTH; index += 32 * size) {
    const uint down = index / WIDTH, across = index % WIDTH;
    const uint offset = first + (row + down) * p.b.columns + column + across;
    const bool wanted = row + down < p.a.rows && column + across < p.b.columns;
    if (p.b.aligned != 0) {
      write_if(wanted, y, offset, read_slot(band, down * PITCH + across / 4));
    } else {
      write_if(wanted, y, offset, read_float(band, down * PITCH * 4 + across));
    }
  }
}

// Only float32 sums are results as they stand.
template <typename Sums>
METAL_FUNC void write_whole(thread Sums& tile, Sink<float> y, uint first, uint pitch,
                            uint columns) {
  write_tile(tile, y, first, pitch, columns);
}

template <typename Sums>
METAL_FUNC void write_whole(thread Sums&, Sink<half>, uint, uint, uint) {}

template <int BM, int BN, int BK, int WM, int WN, int STAGES, bool GATHER, typename T>
METAL_FUNC void multiply(Source<T> a, Source<T> b, Sink<T> y, CONSTANT(MatMulParams) p, Position at,
                         Shared shared) {
  constexpr uint A_SLOTS = BM * BK * sizeof(T) / 16;
  constexpr int THREADS = 32 * WM * WN, TM = BM / WM, TN = BN / WN;
  const Division across = divide(at.group, p.column_blocks);
  const Division down = divide(across.quotient, p.row_blocks);
  const uint item = down.quotient, top = down.remainder * BM, left = across.remainder * BN;

  BlockLoader<T, true, BM, BK, 0, THREADS, GATHER> a_loader;
  start(a_loader, advance(a, item * p.a.apart), top, 0, at.tid);
  BlockLoader<T, false, BK, BN, A_SLOTS, THREADS, GATHER> b_loader;
  start(b_loader, advance(b, item * p.b.apart), 0, left, at.tid);

  const uint simd_group = at.tid / 32, simd_lane = at.tid % 32;
  const uint row = simd_group % WM * 16, column = simd_group / WM * TN;
  Tile<T, TM, TN, WM> tile;
  start<BK, BN>(tile, row, column, simd_lane);
  await_inputs();  // B is no constant here.
  accumulate<STAGES, MATRIX_STAGE_SLOTS(sizeof(T), BM, BN, BK), A_SLOTS, BK, BN>(
      tile, a_loader, b_loader, p, shared, 0, (p.b.rows + BK - 1) / BK, true);

  const uint first = item * p.a.rows * p.b.columns;
  if (left + column >= p.b.columns) return;
  if (sizeof(T) == sizeof(float) && top + BM <= p.a.rows && p.b.columns % 8 == 0) {
    write_whole(tile, y, first + (top + row) * p.b.columns + left + column, p.b.columns,
                p.b.columns - left - column);
    return;
  }
  // Which lane holds which sum is the platform's secret, so they pass through threadgroup memory.
  constexpr int WIDTH = MATRIX_BAND_COLUMNS(LEAN_TILES, TN, WM * WN);
  constexpr uint BANDS = TN / WIDTH, PITCH = MATRIX_BAND_PITCH(WIDTH);
  const Shared band = advance(shared, simd_group * 16 * PITCH);
  ROLLED for (uint index = 0; index < TM / 16 * BANDS; ++index) {
    write_band<WIDTH, PITCH>(tile, index, band, simd_lane);
    simdgroup_barrier(mem_flags::mem_threadgroup);
    store_band<WIDTH>(band, y, first, top + row + index / BANDS * 16 * WM,
                      left + column + index % BANDS * WIDTH, p, simd_lane);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }
}

#define INSTANTIATE(name, platforms, suffix, T, BM, BN, BK, WM, WN, STAGES, GATHER)               \
  ON_##platforms(                                                                                 \
      SHARED_KERNEL(name##_##suffix, MATMUL_BUFFERS, T, T, MatMulParams, 32 * WM * WN,            \
                    MATRIX_SLOTS(LEAN_TILES, sizeof(T), BM, BN, BK, WM, WN, STAGES, false, 0),    \
                    multiply<BM, BN, BK, WM, WN, STAGES, GATHER>))
MATRIX_PRODUCT_VARIANTS(INSTANTIATE)
