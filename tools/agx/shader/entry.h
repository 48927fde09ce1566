// The entry points of shaders/apple/entry.h, as near as OpenCL allows.
#pragma once

#include "access.h"

#define ON_apple(...) __VA_ARGS__
#define ON_nvidia(...)

#define READ_BUFFER(index, T, name) device const T *name,
#define WRITE_BUFFER(index, T, name) device T *name,
#define SOURCE(index, T, name) Source<T>{name, 0},
#define SINK(index, T, name) Sink<T>{name},
#define WITH_TABLE(Params) Params
#define READ_BUFFER_TABLE(index, name) constant TableSlots *name,
#define SOURCE_TABLE(index, name) Table{name, 0},
#define POSITION Position{p->first_group + uint(get_group_id(0)), uint(get_local_id(0)), threads}

// Without a fixed size Mesa plans for 1024 threads, which leaves each 52 registers. The body gets
// the size as an argument, so it cannot be specialized for it any more than on Metal.
#define KERNEL_HEAD(name, BUFFERS, In, Out, Params, THREADS)               \
  __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void name( \
      BUFFERS(READ_BUFFER, WRITE_BUFFER, In, Out) constant Params* p, uint threads)

#define KERNEL(name, BUFFERS, In, Out, Params, THREADS, ...)   \
  KERNEL_HEAD(name, BUFFERS, In, Out, Params, THREADS) {       \
    __VA_ARGS__(BUFFERS(SOURCE, SINK, In, Out) * p, POSITION); \
  }

#define SHARED_KERNEL(name, BUFFERS, In, Out, Params, THREADS, SLOTS, ...)    \
  KERNEL_HEAD(name, BUFFERS, In, Out, Params, THREADS) {                      \
    threadgroup float4 slots[SLOTS];                                          \
    __VA_ARGS__(BUFFERS(SOURCE, SINK, In, Out) * p, POSITION, Shared{slots}); \
  }
