// NVIDIA's entry points: the counterpart of shaders/apple/entry.h. The build defines FAMILY_name.
#pragma once

#include "shared.h"

// These families reach await_inputs() by themselves, with work to do first; the rest wait at their
// entry. Asking for only one resident group then lets the compiler spend registers on starting
// loads together. Kernels that load into shared memory gain nothing by that.
#if FAMILY_depthwise_tile || FAMILY_depthwise_column || FAMILY_depthwise_picture ||              \
    FAMILY_transposed_depthwise || FAMILY_finish || FAMILY_matrix || FAMILY_matrix_patch ||      \
    FAMILY_matrix_stem || FAMILY_copy || FAMILY_transpose || FAMILY_matrix_product ||            \
    FAMILY_winograd_inputs || FAMILY_winograd_outputs || FAMILY_dense_direct ||                  \
    FAMILY_dense_grouped || FAMILY_dense_thin || FAMILY_block_matrix || FAMILY_squeeze_excite || \
    FAMILY_winograd_fused || FAMILY_depthwise_ring || FAMILY_dense_deep || FAMILY_depthwise_signal
constexpr bool kAwaitsInputs = true;
#else
constexpr bool kAwaitsInputs = false;
#endif

// Patches need the occupancy that goes with 128 registers, if Hopper's 228 KB allow it.
#if FAMILY_matrix_patch || FAMILY_matrix_stem || FAMILY_dense_thin || FAMILY_block_matrix
__host__ __device__ constexpr int fewer(int a, int b) { return a < b ? a : b; }
#define SHARED_BOUNDS(threads, slots) \
  threads, fewer(65536 / 128 / (threads), 228 * 64 / ((slots) + 64))
// Their threads keep their weights in registers, some steps ahead.
#elif FAMILY_winograd_fused || FAMILY_dense_deep
#define SHARED_BOUNDS(threads, slots) threads, 1
// Left to itself the compiler spills there, to reach 32 registers.
#elif FAMILY_dense_direct
#define SHARED_BOUNDS(threads, slots) threads, 2
// Left to itself the compiler saves registers there by waiting for one load before the next.
#elif FAMILY_reduce || FAMILY_normalize
#define SHARED_BOUNDS(threads, slots) threads, 65536 / 64 / (threads)
#else
#define SHARED_BOUNDS(threads, slots) threads
#endif

// The interpreter needs the occupancy that goes with 64 registers, and pooling needs registers
// for its loads.
#if FAMILY_elementwise
#define BOUNDS(threads) threads, 65536 / 64 / (threads)
#elif FAMILY_pooling
#define BOUNDS(threads) threads, 1
#else
#define BOUNDS(threads) threads, kAwaitsInputs
#endif

#define ON_apple(...)
#define ON_nvidia(...) __VA_ARGS__

#define READ_BUFFER(index, T, name) const T *name,
#define WRITE_BUFFER(index, T, name) T *name,
#define SOURCE(index, T, name) Source<T>{name},
#define SINK(index, T, name) Sink<T>{name},

// The constant bank holds a kernel's parameters, so the host repeats a table after them.
template <typename Params>
struct WithTable : Params {
  float4 table[TABLE_SLOTS];
};
#define WITH_TABLE(Params) WithTable<Params>
#define READ_BUFFER_TABLE(index, name) const void*,
#define SOURCE_TABLE(index, name) Table{p.table},

#define POSITION \
  Position { p.first_group + blockIdx.x, threadIdx.x, blockDim.x }

// Only dynamic shared memory can pass 48 KB. The driver reads its slots from the size of a symbol,
// which cannot be 0.
#define KERNEL_HEAD(name, BUFFERS, In, Out, Params, SLOTS, ...)                          \
  __device__ char name##_slots[(SLOTS) + 1];                                             \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__)                              \
      name(BUFFERS(READ_BUFFER, WRITE_BUFFER, In, Out) const __grid_constant__ Params p)

#define KERNEL(name, BUFFERS, In, Out, Params, THREADS, ...)        \
  KERNEL_HEAD(name, BUFFERS, In, Out, Params, 0, BOUNDS(THREADS)) { \
    if (!kAwaitsInputs) await_inputs();                             \
    __VA_ARGS__(BUFFERS(SOURCE, SINK, In, Out) p, POSITION);        \
  }

#define SHARED_KERNEL(name, BUFFERS, In, Out, Params, THREADS, SLOTS, ...)            \
  KERNEL_HEAD(name, BUFFERS, In, Out, Params, SLOTS, SHARED_BOUNDS(THREADS, SLOTS)) { \
    extern __shared__ __align__(1024) float4 slots[];                                 \
    if (!kAwaitsInputs) await_inputs();                                               \
    const Shared shared = kAwaitsInputs ? pinned(Shared{slots}) : Shared{slots};      \
    __VA_ARGS__(BUFFERS(SOURCE, SINK, In, Out) p, POSITION, shared);                  \
  }
