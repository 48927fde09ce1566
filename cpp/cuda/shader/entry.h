// NVIDIA's entry points: the counterpart of shaders/apple/entry.h.
#pragma once

#include "access.h"

// A shader that defines AWAITS_INPUTS has work to do first, and calls await_inputs() itself. Asking
// for only one resident group then lets the compiler spend registers on starting loads together.
// Kernels that stage their loads gain nothing by that.
#ifdef AWAITS_INPUTS
#define AWAIT_AT_ENTRY
#define RESIDENT_GROUPS 1
#else
#define AWAIT_AT_ENTRY await_inputs();
#define RESIDENT_GROUPS 0
#endif

// A shader that defines MOST_REGISTERS needs the occupancy that goes with that many.
#ifdef MOST_REGISTERS
#define STAGING_BOUNDS(threads) threads, 65536 / MOST_REGISTERS / (threads)
#else
#define STAGING_BOUNDS(threads) threads
#endif

#define KERNEL_HEAD(name, In, Out, Params, ...)                                                \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__)                                    \
      name(const In* x, const In* weights, const float* channels, const Out* residual, Out* y, \
           float* scratch, const __grid_constant__ Params p)

#define KERNEL_ARGUMENTS(In, Out)                                                            \
  AWAIT_AT_ENTRY                                                                             \
  const Buffers<In, Out> buffers = {{x}, {weights}, {channels}, {residual}, {y}, {scratch}}; \
  const Position at = {p.first_group + blockIdx.x, threadIdx.x, blockDim.x};

#define KERNEL(name, In, Out, Params, THREADS, ...)              \
  KERNEL_HEAD(name, In, Out, Params, THREADS, RESIDENT_GROUPS) { \
    KERNEL_ARGUMENTS(In, Out)                                    \
    __VA_ARGS__(buffers, p, at);                                 \
  }

#define STAGING_KERNEL(name, In, Out, Params, THREADS, SLOTS, ...) \
  KERNEL_HEAD(name, In, Out, Params, STAGING_BOUNDS(THREADS)) {    \
    __shared__ __align__(1024) float4 slots[SLOTS];                \
    KERNEL_ARGUMENTS(In, Out)                                      \
    __VA_ARGS__(buffers, p, at, Staging{slots});                   \
  }
