// Products of two batches of matrices, for any GPU. A thread makes 4 x 4 sums in registers.
#include "matmul/matmul.h"
#include "vectors.h"

// 4 x 4 elements of a matrix as vectors V, row by row, with zeros past its edges.
template <typename V, int COUNT, typename T>
METAL_FUNC void load_vectors(thread V (&vectors)[COUNT], Source<T> matrix,
                             CONSTANT(MatMulOperand) size, uint top, uint left) {
  uint offsets[COUNT];
  bool present[COUNT];
  UNROLL for (uint i = 0; i < COUNT; ++i) {
    const uint row = top + i / (COUNT / 4), column = left + i % (COUNT / 4);
    offsets[i] = row * size.columns + column;
    present[i] = row < size.rows && column < size.columns;
  }
  read_together(vectors, matrix, offsets, present);
}

template <typename T>
METAL_FUNC void load_square(thread float (&square)[16], Source<T> matrix,
                            CONSTANT(MatMulOperand) size, uint top, uint left) {
  if (size.aligned == 0) return load_vectors(square, matrix, size, top, left);
  float4 rows[4];
  load_vectors(rows, matrix, size, top, left);
  UNROLL for (uint i = 0; i < 16; ++i) square[i] = rows[i / 4][i % 4];
}

template <typename T>
METAL_FUNC void matmul(Source<T> a, Source<T> b, Sink<T> y, CONSTANT(MatMulParams) p, Position at) {
  const Division across = divide(thread_number(at), p.column_blocks);
  const Division down = divide(across.quotient, p.row_blocks);
  const uint item = down.quotient, row = down.remainder * 4, column = across.remainder * 4;
  if (item >= p.batch) return;

  float sums[4][4] = {};
  ROLLED for (int turn = 0; turn < int((p.b.rows + 3) / 4); ++turn) {
    const uint k = uint(turn * 4);
    float a_part[16], b_part[16];
    load_square(a_part, advance(a, item * p.a.apart), p.a, row, k);
    load_square(b_part, advance(b, item * p.b.apart), p.b, k, column);
    UNROLL for (uint step = 0; step < 4; ++step) {
      UNROLL for (uint i = 0; i < 4; ++i) {
        UNROLL for (uint j = 0; j < 4; ++j) {
          sums[i][j] = fma(a_part[i * 4 + step], b_part[step * 4 + j], sums[i][j]);
        }
      }
    }
  }

  UNROLL for (uint i = 0; i < 4; ++i) {
    if (row + i >= p.a.rows) continue;
    const uint first = (item * p.a.rows + row + i) * p.b.columns + column;
    if (p.b.aligned != 0) {
      write4(y, first, float4(sums[i][0], sums[i][1], sums[i][2], sums[i][3]));
      continue;
    }
    UNROLL for (uint j = 0; j < 4; ++j) {
      if (column + j < p.b.columns) write(y, first + j, sums[i][j]);
    }
  }
}

BOTH_TYPES(matmul, MATMUL_BUFFERS, MatMulParams, matmul)
