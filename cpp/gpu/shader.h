// The host's half of any shader: a Kernel whose code is an entry point of a file in shaders/.
#pragma once

#include <cstddef>

#include "gpu/backend.h"

namespace mtlconv::gpu {

using std::int64_t;
using uint = std::uint32_t;
#include "shaders/divisor.h"

// For a value from 1 to 2^31.
// Granlund and Montgomery, "Division by invariant integers using multiplication", figure 4.1.
inline Divisor divisor(int64_t value) {
  const uint shift = value > 1 ? 64 - __builtin_clzll(value - 1) : 0;
  const std::uint64_t excess = (std::uint64_t{1} << shift) - value;
  return {uint(value), excess ? uint((excess << 32) / value + 1) : 1, shift};
}

template <typename Params>
std::vector<std::byte> bytes_of(const Params& params) {
  static_assert(offsetof(Params, first_group) == 0, "the queue sets the first word");
  static_assert(sizeof(Params) <= kLargestParams);
  const auto* first = reinterpret_cast<const std::byte*>(&params);
  return {first, first + sizeof(params)};
}

// As a path: whether `count` things fill several blocks of `size`, and leave the last one short.
inline int64_t tiling(int64_t count, int64_t size) {
  return 2 * (count > size) + (count % size != 0);
}

// What a shader asks of a threadgroup.
struct Needs {
  int threads = 0;  // 0 if it runs with any number up to ANY_THREADS.
  int slots = 0;    // Of threadgroup memory, 16 bytes each.
  bool matrix_units = false;
  Platforms platforms = Platforms::all;
  bool half_arithmetic = false;  // Then it is only for float16 data and Precision::fast.
  bool copies_slots = false;     // With the functions of shared.h.
  bool places_outputs = false;   // See Convolution::places. Those on matrix units all do.
};

class Shader : public Kernel {
 public:
  Shader(const std::type_info& op_type, const char* stem, std::string kernel_name, Needs asks = {})
      : Kernel(op_type, std::move(kernel_name)), family(stem), needs(asks) {}

  // By default the kernel's name with the suffix of the output's type.
  virtual std::string entry(const Operation& op) const {
    return name + type_of(op.output().dtype).suffix;
  }
  std::shared_ptr<const Pipeline> pipeline(const Operation& op) const {
    return backend->pipeline(family, entry(op));
  }
  int build(const Operation& op) const override { return pipeline(op)->max_threads; }

  bool is_built(const Limits& limits) const {
    return (needs.platforms == Platforms::all || needs.platforms == limits.platform) &&
           (limits.has_half_arithmetic || !needs.half_arithmetic) &&
           (limits.copies_slots || !needs.copies_slots);
  }
  bool suits(const Limits& limits) const {
    return (limits.has_matrix_units || !needs.matrix_units) &&
           needs.threads <= limits.max_threads &&
           std::size_t(needs.slots) * 16 <= limits.threadgroup_bytes;
  }

  const char* const family;  // The file's stem.
  GpuBackend* backend = nullptr;
  const Needs needs;

  // A step with a thread for each of `count` items, whose time is that of moving `bytes`.
  Step streaming_step(std::shared_ptr<const Pipeline> code, std::vector<Binding> bindings,
                      std::vector<std::byte> params, int64_t count, double bytes) const {
    const uint threads = std::min(code->max_threads, 128);
    return {std::move(code),   std::move(bindings),
            std::move(params), uint(ceil_div<int64_t>(count, threads)),
            threads,           streaming_seconds(backend->machine, bytes)};
  }
};

}  // namespace mtlconv::gpu
