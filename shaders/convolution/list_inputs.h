// Apart from indexing.h, which also compiles for languages without references.
#pragma once

#include "convolution/indexing.h"
#include "vectors.h"

// source_index() of COUNT coordinates, one dilation apart.
template <int COUNT>
METAL_FUNC void list_inputs(thread int (&indices)[COUNT], int first, CONSTANT(Axis) axis,
                            CONSTANT(Conv) conv) {
  UNROLL for (int i = 0; i < COUNT; ++i) indices[i] = first + i * axis.dilation;
  if (!SAVES_CODE) {
    IF_RARE (conv.folds) {
      UNROLL for (int i = 0; i < COUNT; ++i) indices[i] = fold(indices[i], axis);
    }
    return;
  }
  ROLLED for (int turn = 0; turn < int(conv.folds) * COUNT; ++turn) {
    const int folded = fold(first + turn * axis.dilation, axis);
    UNROLL for (int i = 0; i < COUNT; ++i) indices[i] = i == turn ? folded : indices[i];
  }
}

// COUNT input columns, as offsets within a row, or ABSENT.
template <int COUNT>
METAL_FUNC void list_columns(thread uint (&offsets)[COUNT], int first, CONSTANT(Conv) conv) {
  int columns[COUNT];
  list_inputs(columns, first, conv.columns, conv);
  UNROLL for (int i = 0; i < COUNT; ++i) {
    offsets[i] = inside(columns[i], conv.columns.inputs) ? uint(columns[i]) * conv.x_pitch : ABSENT;
  }
}

// Zeros in the padding, and unless `wanted`. With OWN_ADDRESSES, advance() makes each load's.
template <bool OWN_ADDRESSES = false, typename T, typename V, int COUNT>
METAL_FUNC void read_row(thread V (&values)[COUNT], Source<T> image, int row,
                         thread const uint (&columns)[COUNT], bool wanted, CONSTANT(Conv) conv) {
  const Source<T> line = advance(image, input_offset(conv, 0, row, 0));
  const uint limit = wanted && inside(row, conv.rows.inputs) ? ABSENT : 0;
  bool present[COUNT];
  UNROLL for (int i = 0; i < COUNT; ++i) present[i] = columns[i] < limit;
  if (!OWN_ADDRESSES) return read_together(values, line, columns, present);
  UNROLL for (int i = 0; i < COUNT; ++i) values[i] =
      read_vector<V>(advance(line, columns[i]), 0, present[i]);
}
