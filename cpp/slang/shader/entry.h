// The entry point without pointers: the counterpart of shaders/apple/entry.h. Bindings are globals,
// so one compilation makes one kernel: ENTRY, which stores STORAGE and runs in groups of
// GROUP_SIZE.
#pragma once

#include "access.h"
#include "dense/dense_direct.h"

#define ON_apple(...)
#define ON_nvidia(...) __VA_ARGS__

#define READ_BUFFER(index, T, name) \
  [[vk::binding(index)]] StructuredBuffer<vector<T, 4> > name##_data;
#define WRITE_BUFFER(index, T, name) [[vk::binding(index)]] RWStructuredBuffer<T> name##_data;
#define SOURCE(index, T, name) const Source<T> name = {name##_data, 0};
#define SINK(index, T, name) const Sink<T> name = {name##_data};
#define HANDLE(index, T, name) name,
#define WITH_TABLE(Params) Params
#define SOURCE_TABLE(index, name) const Table name = {0};
#define HANDLE_TABLE(index, name) name,

#define SHARED_KERNEL(name, BUFFERS, In, Out, Params, THREADS, SLOTS, ...) \
  static const int name##_slots = SLOTS;                                   \
  METAL_FUNC void name(Params p, Position at) {                            \
    const Shared shared = {};                                              \
    BUFFERS(SOURCE, SINK, STORAGE, STORAGE)                                \
    __VA_ARGS__(BUFFERS(HANDLE, HANDLE, In, Out) p, at, shared);           \
  }

#define PASTE(name, suffix) name##suffix
#define SLOTS_OF(name) PASTE(name, _slots)
groupshared float4 slots[SLOTS_OF(ENTRY)];

// clang-format off
CONV_BUFFERS(READ_BUFFER, WRITE_BUFFER, STORAGE, STORAGE)
struct TableSlots { float4 slots[TABLE_SLOTS]; };
[[vk::binding(5)]] ConstantBuffer<TableSlots> table_data;
// As plain words, since a uniform block of DirectParams would pad the host's layout.
struct Words { uint4 fours[(sizeof(DirectParams) + 15) / 16]; };
[[vk::binding(6)]] ConstantBuffer<Words> params;

[shader("compute")]
[numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 group : SV_GroupID, uint tid : SV_GroupIndex) {
  const DirectParams p = reinterpret<DirectParams, Words>(params);
  const Position at = {p.first_group + group.x, GROUP_SIZE};
  own_tid = tid;
  ENTRY(p, at);
}
// clang-format on
