// What a compiled shader and the stand-in's executor know of each other. It is read both as C++
// and as C++ for OpenCL, so addresses are integers.
#pragma once

namespace standin {

using Address = unsigned long;

enum : unsigned { kBufferIndices = 31, kSimdWidth = 32 };

// A kernel parameter with a [[buffer(index)]] attribute, and the type that it points to.
struct Parameter {
  unsigned index, size, alignment;
  bool writable, is_constant;
};

struct KernelLayout {
  unsigned max_threads, threadgroup_bytes, parameter_count;
  Parameter parameters[kBufferIndices];
};

// What one thread starts with. The positions are named after Metal's attributes.
struct Thread {
  Address buffers[kBufferIndices];
  Address threadgroup_memory;
  unsigned threadgroups_per_grid, threads_per_threadgroup;
  unsigned threadgroup_position_in_grid, thread_position_in_threadgroup;
};

// A simdgroup_matrix of either type. Only the first lane of a SIMD group keeps the values.
struct Matrix {
  float values[8][8];
};

struct MatrixMemory {
  Address address;
  unsigned long element_bytes, row_elements;
  bool transposed;
};

extern "C" {
void standin_barrier(bool whole_threadgroup, int line);
void standin_matrix_fill(Matrix* matrix, float value);
void standin_matrix_load(Matrix* matrix, const MatrixMemory* memory);
void standin_matrix_store(const Matrix* matrix, const MatrixMemory* memory);
void standin_matrix_multiply_add(Matrix* result, const Matrix* a, const Matrix* b, const Matrix* c);
}

}  // namespace standin
