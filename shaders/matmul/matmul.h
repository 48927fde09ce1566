// The buffers and parameters of matmul.metal and matrix_product.metal.
#pragma once

#include "divisor.h"

#define MATMUL_BUFFERS(READ, WRITE, In, Out) READ(0, In, a) READ(1, In, b) WRITE(2, Out, y)

struct MatMulOperand {
  uint rows;
  uint columns;
  uint apart;    // From one matrix of the batch to the next.
  uint aligned;  // Whether its rows are whole vectors, of the size that the kernel loads.
};

struct MatMulParams {
  uint first_group;
  uint batch;
  MatMulOperand a;
  MatMulOperand b;
  Divisor row_blocks;
  Divisor column_blocks;
};
