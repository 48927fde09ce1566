// The entry point without pointers: the counterpart of shaders/apple/entry.h. Bindings are globals,
// so one compilation makes one kernel: ENTRY, which stores STORAGE and runs in groups of
// GROUP_SIZE.
#pragma once

#include "access.h"
#include "convolution/params.h"

#define STAGING_KERNEL(name, In, Out, Params, THREADS, SLOTS, ...)        \
  static const int name##_slots = SLOTS;                                  \
  METAL_FUNC void name(Buffers<In, Out> buffers, Params p, Position at) { \
    const Staging staging = {};                                           \
    __VA_ARGS__(buffers, p, at, staging);                                 \
  }

#define PASTE(name, suffix) name##suffix
#define SLOTS_OF(name) PASTE(name, _slots)
groupshared float4 slots[SLOTS_OF(ENTRY)];

// clang-format off
[[vk::binding(0)]] StructuredBuffer<vector<STORAGE, 4> > x;
[[vk::binding(1)]] StructuredBuffer<vector<STORAGE, 4> > weights;
[[vk::binding(2)]] StructuredBuffer<float4> channels;
[[vk::binding(3)]] StructuredBuffer<vector<STORAGE, 4> > residual;
[[vk::binding(4)]] RWStructuredBuffer<STORAGE> y;
[[vk::binding(5)]] RWStructuredBuffer<float> scratch;
// As plain words, since a uniform block of ConvParams would pad the host's layout.
struct Words { uint4 fours[(sizeof(ConvParams) + 15) / 16]; };
[[vk::binding(6)]] ConstantBuffer<Words> params;

[shader("compute")]
[numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 group : SV_GroupID, uint lane : SV_GroupIndex) {
  const Buffers<STORAGE, STORAGE> buffers =
      {{x, 0}, {weights, 0}, {channels, 0}, {residual, 0}, {y}, {scratch}};
  const ConvParams p = reinterpret<ConvParams, Words>(params);
  const Position at = {p.first_group + group.x, GROUP_SIZE};
  own_lane = lane;
  ENTRY(buffers, p, at);
}
// clang-format on
