// The parameters of a convolution as matrix products: see gemm.h.
#pragma once

#include "convolution/params.h"

#define MAX_PHASES 8

// The window of one phase, or run of them: position q reads q * stride + origin + tap * dilation.
struct Phase {
  int taps;
  int origin;
};

struct GemmAxis {
  Divisor step;  // In the output, from one position to the next.
  int first;     // Where the first position lands in the output, and the last.
  int last;
  int spacing;    // From one run's first phase to the next one's.
  Divisor width;  // The phases that a product has columns for.
  Divisor phase_count;
  Phase phases[MAX_PHASES];
};

// It comes last in a kernel's parameters, and what only volumes read comes last in it: each further
// stretch of constant memory that a small launch touches adds to its time.
struct Gemm {
  uint scatters;  // Whether outputs are placed by phase.
  uint M;         // Positions, over the whole batch.
  uint N;
  Divisor tap_columns[2];  // The two widths that a phase's window can have, the larger first.
  GemmAxis rows;
  GemmAxis columns;
  Conv conv;
  GemmAxis planes;         // Their phases are never merged.
  Divisor tap_heights[2];  // As tap_columns.
};

// An element of a product goes to the sum of its row's offset and its column's, unless they share
// one of `cuts`: at the image's four edges, some of a position's merged phases are no outputs.
struct Spot {
  uint offset;
  uint cuts;
  uint channel;
};

#define CUT_TOP 1u
#define CUT_BOTTOM 2u
#define CUT_LEFT 4u
#define CUT_RIGHT 8u
#define CUT_ALWAYS 16u  // Every column has this one.
#define CUT_SURPLUS 32u  // Every row has this one. It is for columns past the end of a shorter run.

// Where a layer has few columns in all, the host lists their spots, product by product.
#define LISTED_COLUMNS 16
struct ColumnList {
  uint count;  // 0 if they are not listed.
  Spot spots[LISTED_COLUMNS];
};

// How the kernels on the matrix tile share the products out among threadgroups.
struct MatrixGrid {
  Divisor column_blocks;
  Divisor parts;
  Divisor splits;  // Of the reduction. Several leave partial sums, each a dense result.
  uint split_size;
  // For store_packed(): the results that one store may take, or 0 if they need more than it does.
  uint packed_size;
  uint in_runs;  // Whether narrow stores can be avoided, as each tile's rows follow one another.
};

#define WIDEST_RUNS 48  // Wider tiles gain nothing by them.

#define MATRIX_BUFFERS(READ, WRITE, In, Out) \
  CONV_BUFFERS(READ, WRITE, In, Out) WRITE(5, float, partials)

// LEAN is for Apple's GPUs: a single stage and narrow bands keep a threadgroup within LEAN_SLOTS,
// so that a core holds six.
#define LEAN_SLOTS 640
#define MATRIX_BAND_COLUMNS(LEAN, columns, groups) \
  (LEAN && (groups) > 4 && (columns) > 16 ? 16 \
   : (columns) <= (LEAN ? 32 : 80) ? (columns) \
   : (columns) / ((groups) > 4 && (columns) % 32 == 0 ? 4 : 2))
#define MATRIX_BIAS_SLOTS(LEAN, bytes, BN) (LEAN || bytes != 2 ? 0 : BN / 4)
#define MATRIX_BAND_PITCH(columns) (((columns) + 15) / 16 * 4 + 2)
