// A GPU that builds every kernel and runs none, for looking at plans and programs.
#pragma once

#include "gpu/backend.h"

namespace mtlconv::test {

class IdleDriver : public gpu::Driver {
 public:
  gpu::Limits limits() const override {
    gpu::Limits limits;
    limits.has_matrix_units = true;
    limits.max_threads = 1024;
    limits.threadgroup_bytes = 65536;
    limits.max_buffer_bytes = limits.total_bytes = 1 << 30;
    return limits;
  }
  std::shared_ptr<gpu::Memory> allocate(std::size_t bytes) override {
    struct Bytes : gpu::Memory {
      std::vector<char> values;
    };
    auto memory = std::make_shared<Bytes>();
    memory->values.resize(bytes);
    memory->handle = memory->host = memory->values.data();
    return memory;
  }
  std::unique_ptr<gpu::Pipeline> load(const std::string&, const std::string&) override {
    auto pipeline = std::make_unique<gpu::Pipeline>();
    pipeline->max_threads = 1024;
    return pipeline;
  }

  gpu::Info info() const override { std::abort(); }
  std::shared_ptr<gpu::Memory> adopt(void*, std::size_t) override { std::abort(); }
  void upload(const void*, gpu::Address, std::size_t) override { std::abort(); }
  void download(gpu::Address, void*, std::size_t) override { std::abort(); }
  std::shared_ptr<gpu::CommandBuffer> dispatch(const gpu::Dispatch&) override { std::abort(); }
  void flush() override { std::abort(); }
  double time(const std::function<void()>&) override { std::abort(); }
};

inline gpu::GpuBackend idle_gpu() { return {"idle", std::make_unique<IdleDriver>()}; }

}  // namespace mtlconv::test
