// OpenCL's entry points: the counterpart of shaders/apple/entry.h.
#pragma once

#include "access.h"

// A buffer is bound whole, so where each tensor starts in it is an argument of its own, in bytes.
struct Offsets {
  ulong bytes[6];
};

template <typename T>
METAL_FUNC __global T* offset_by(__global T* buffer, ulong bytes) {
  return (__global T*)((__global char*)buffer + bytes);
}

#define ON_apple(...)
#define ON_nvidia(...) __VA_ARGS__

#define READ_BUFFER(index, T, name) __global const T *name,
#define WRITE_BUFFER(index, T, name) __global T *name,
#define SOURCE(index, T, name) Source<T>{offset_by(name, offsets.bytes[index])},
#define SINK(index, T, name) Sink<T>{offset_by(name, offsets.bytes[index])},
#define WITH_TABLE(Params) Params
#define READ_BUFFER_TABLE(index, name) __constant float4 *name,
#define SOURCE_TABLE(index, name) Table{name + offsets.bytes[index] / 16},
#define POSITION \
  Position { p.first_group + uint(get_group_id(0)), uint(get_local_id(0)), uint(get_local_size(0)) }

#define KERNEL_HEAD(name, BUFFERS, In, Out, Params)                              \
  __kernel void name(BUFFERS(READ_BUFFER, WRITE_BUFFER, In, Out) const Params p, \
                     const Offsets offsets)

#define KERNEL(name, BUFFERS, In, Out, Params, THREADS, ...) \
  KERNEL_HEAD(name, BUFFERS, In, Out, Params) {              \
    __VA_ARGS__(BUFFERS(SOURCE, SINK, In, Out) p, POSITION); \
  }

#define SHARED_KERNEL(name, BUFFERS, In, Out, Params, THREADS, SLOTS, ...)  \
  KERNEL_HEAD(name, BUFFERS, In, Out, Params) {                             \
    __local float4 slots[SLOTS];                                            \
    __VA_ARGS__(BUFFERS(SOURCE, SINK, In, Out) p, POSITION, Shared{slots}); \
  }
