#include "cpu/backend.h"

#include <mtlconv/settings.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "cpu/cores.h"
#include "cpu/memory.h"

namespace mtlconv::cpu {
namespace {

// Those that this processor can run, widest first.
std::vector<const Isa*> usable_isas() {
  std::vector<const Isa*> isas;
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with AVX2 and FMA has F16C, which not all compilers can ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq")) {
      isas.push_back(&avx512);
    }
    isas.push_back(&avx2);
  }
  // A build for a newer processor makes the baseline a copy of one of those.
  for (const Isa* isa : isas) {
    if (isa->lanes == baseline.lanes) return isas;
  }
#endif
  isas.push_back(&baseline);
  return isas;
}

struct AdoptedBuffer final : Buffer {
  AdoptedBuffer(void* address, std::size_t byte_size, std::shared_ptr<void> memory_owner)
      : Buffer(address, byte_size), owner(std::move(memory_owner)) {}
  std::shared_ptr<void> owner;
};

struct Routine final : Pipeline {
  std::function<void(const Addresses&)> run;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend() : Backend("cpu", true), isas_(usable_isas()) {
    add_convolution(kernels, isas_);
    add_block(kernels, isas_);
    add_elementwise(kernels, isas_);
    add_reduce(kernels, isas_);
    add_normalize(kernels, isas_);
    add_pooling(kernels, isas_);
    add_resize(kernels, isas_);
    add_matmul(kernels, isas_);
    add_conversion(kernels, isas_);
    add_stream(kernels);
    add_frame(kernels);
    add_copy(kernels, isas_);
  }

  Info info() const override {
    std::string names;
    for (const Isa* isa : isas_) names += (names.empty() ? "" : ", ") + std::string(isa->name);
    return {{"instruction sets", names},
            {"model", processor_model()},
            {"cores", std::to_string(std::thread::hardware_concurrency())},
            {"threads", std::to_string(host_threads())}};
  }

  int host_threads() const override { return get_num_threads(); }

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override {
    return std::make_shared<Memory>(bytes);
  }

  std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes) override {
    auto buffer = allocate(bytes);
    if (bytes) std::memcpy(buffer->host, data, bytes);
    return buffer;
  }

  std::shared_ptr<Buffer> adopt(void* handle, std::size_t offset, std::size_t bytes,
                                std::shared_ptr<void> owner) override {
    return std::make_shared<AdoptedBuffer>(static_cast<char*>(handle) + offset, bytes,
                                           std::move(owner));
  }

  std::pair<void*, std::size_t> share(Buffer& buffer) override { return {buffer.host, 0}; }
  void wait(const Buffer&) override {}
  void synchronize() override {}

  void download(const Buffer& buffer, void* destination) override {
    if (buffer.bytes) std::memcpy(destination, buffer.host, buffer.bytes);
  }

  double time(const std::function<void()>& enqueue) override {
    const auto start = std::chrono::steady_clock::now();
    enqueue();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  void launch(const Step& step, const Arguments& arguments) override {
    Addresses addresses = {};
    for (std::size_t i = 0; i < step.bindings.size(); ++i) {
      const auto [buffer, offset] = arguments[i];
      if (buffer) addresses[i] = static_cast<char*>(buffer->host) + offset;
    }
    static_cast<const Routine&>(*step.pipeline).run(addresses);
  }

  const std::vector<const Isa*> isas_;
};

}  // namespace

Program program_of(const Choice& choice, std::vector<Binding> bindings,
                   std::function<void(const Addresses&)> routine) {
  auto pipeline = std::make_shared<Routine>();
  pipeline->name = choice.kernel->name;
  pipeline->run = std::move(routine);
  Program program;
  program.add({std::move(pipeline), std::move(bindings), {}, 1, 1, choice.seconds});
  return program;
}

const std::shared_ptr<Backend>& backend() {
  // Never destroyed, as other threads may still be calling while the process exits.
  static const auto* const instance = new std::shared_ptr<Backend>(std::make_shared<CpuBackend>());
  return *instance;
}

}  // namespace mtlconv::cpu
