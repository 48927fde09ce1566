// Apple's entry points, on a grid of one dimension.
//
// A kernel lists its buffers, at most six, in a macro BUFFERS(READ, WRITE, In, Out), each as
// READ(index, type, name) or WRITE(index, type, name).
#pragma once

#include "access.h"

#define ON_apple(...) __VA_ARGS__
#define ON_nvidia(...)

// To compile one entry point alone, the driver defines ONE_KERNEL, and ONLY_<its name> as `~,`.
// That comma moves KEEP_KERNEL into second place.
#define KEEP_KERNEL(...) __VA_ARGS__
#define DROP_KERNEL(...)
#define SECOND_OF(first, second, ...) second
#define SECOND_ONCE_EXPANDED(...) SECOND_OF(__VA_ARGS__)
#ifdef ONE_KERNEL
#define IF_WANTED(name) SECOND_ONCE_EXPANDED(ONLY_##name KEEP_KERNEL, DROP_KERNEL, ~)
#else
#define IF_WANTED(name) KEEP_KERNEL
#endif

#define READ_BUFFER(index, T, name) device const T *name##_data [[buffer(index)]],
#define WRITE_BUFFER(index, T, name) device T *name##_data [[buffer(index)]],
#define SOURCE(index, T, name) const Source<T> name = {name##_data, 0};
#define SINK(index, T, name) const Sink<T> name = {name##_data};
#define HANDLE(index, T, name) name,

// See constant_table.h.
#define WITH_TABLE(Params) Params
#define READ_BUFFER_TABLE(index, name) constant TableSlots *name##_data [[buffer(index)]],
#define SOURCE_TABLE(index, name) const Table name = {name##_data, 0};
#define HANDLE_TABLE(index, name) name,

#define KERNEL_HEAD(name, BUFFERS, In, Out, Params, THREADS)                                    \
  [[kernel, max_total_threads_per_threadgroup(THREADS)]] void name(                             \
      BUFFERS(READ_BUFFER, WRITE_BUFFER, In, Out) constant Params& p [[buffer(6)]],             \
      uint group [[threadgroup_position_in_grid]], uint tid [[thread_position_in_threadgroup]], \
      uint threads [[threads_per_threadgroup]])

// Runs `body(each buffer, params, position)` in threadgroups of at most THREADS threads.
#define KERNEL(name, BUFFERS, In, Out, Params, THREADS, ...)             \
  IF_WANTED(name)(KERNEL_HEAD(name, BUFFERS, In, Out, Params, THREADS) { \
    const Position at = {p.first_group + group, tid, threads};           \
    BUFFERS(SOURCE, SINK, In, Out)                                       \
    __VA_ARGS__(BUFFERS(HANDLE, HANDLE, In, Out) p, at);                 \
  })

// The same for a body that also takes SLOTS slots of threadgroup memory.
#define SHARED_KERNEL(name, BUFFERS, In, Out, Params, THREADS, SLOTS, ...) \
  IF_WANTED(name)(KERNEL_HEAD(name, BUFFERS, In, Out, Params, THREADS) {   \
    threadgroup float4 slots[SLOTS];                                       \
    const Shared shared = {slots};                                         \
    const Position at = {p.first_group + group, tid, threads};             \
    BUFFERS(SOURCE, SINK, In, Out)                                         \
    __VA_ARGS__(BUFFERS(HANDLE, HANDLE, In, Out) p, at, shared);           \
  })
