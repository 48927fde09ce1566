// The CPU as a device: its methods, ranked by their estimates, on ordinary memory.
#include <chrono>
#include <cstring>

#include "cpu/conversion/convert.h"
#include "cpu/convolution/method.h"
#include "cpu/convolution/turned.h"
#include "cpu/memory.h"
#include "cpu/threads.h"

namespace mtlconv::cpu {
namespace {

using detail::Buffer;
using detail::Candidate;
using detail::Convolution;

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

class CpuBackend final : public detail::Backend {
 public:
  CpuBackend() : Backend("cpu"), isas_(usable_isas()) {
    for (const Isa* isa : isas_) {
      for (Sweep sweep : {Sweep::tall, Sweep::wide, Sweep::staged}) {
        methods_.push_back(depthwise_method(*isa, sweep));
      }
      methods_.push_back(depthwise_dot_method(*isa));
      if (isa->winograd) methods_.push_back(winograd_method(*isa));
      for (int i = 0; i < isa->gemm_count; ++i) methods_.push_back(gemm_method(*isa, isa->gemm[i]));
    }
    upright_count_ = int(methods_.size());
    for (int id = 0; id < upright_count_; ++id) methods_.push_back(turned_method(*methods_[id]));
  }

  detail::Info info() const override {
    std::string names;
    for (const Isa* isa : isas_) names += (names.empty() ? "" : ", ") + std::string(isa->name);
    return {{"instruction sets", names}, {"threads", std::to_string(get_num_threads())}};
  }

  std::vector<std::string> kernels() const override {
    std::vector<std::string> names;
    for (int id = 0; id < upright_count_; ++id) names.emplace_back(methods_[id]->name);
    return names;
  }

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

  Tensor::Location share(Buffer& buffer) override { return {buffer.host, 0}; }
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

  void convert(const detail::Conversion& conversion, const Buffer& from, Buffer& to) override {
    cpu::convert(*isas_.front(), conversion, from.host, to.host);
  }

  std::vector<Candidate> candidates(const Convolution& conv) override {
    std::vector<Candidate> ranked;
    const int count = is_narrow(conv) ? int(methods_.size()) : upright_count_;
    ranked.reserve(count);
    for (int id = 0; id < count; ++id) {
      const Method& method = *methods_[id];
      if (!method.supports(conv)) continue;
      const int packing = id + int(methods_.size()) * method.layout(conv);
      ranked.push_back({method.name, id, packing, 0, 1, method.cycles(conv) * kSecondsPerCycle});
    }
    std::sort(ranked.begin(), ranked.end(), [](const Candidate& a, const Candidate& b) {
      return a.seconds != b.seconds ? a.seconds < b.seconds : a.id < b.id;
    });
    for (Candidate& candidate : ranked) candidate.seconds /= useful_threads(candidate.seconds);
    return ranked;
  }

  std::shared_ptr<const detail::PackedWeights> pack(const Convolution& conv,
                                                    const detail::Weights& weights,
                                                    const Candidate& candidate) override {
    return methods_[candidate.id]->pack(conv, weights);
  }

  std::shared_ptr<const detail::Executable> prepare(
      const Convolution& conv, const Candidate& candidate,
      std::shared_ptr<const detail::PackedWeights> weights) override {
    return methods_[candidate.id]->prepare(conv, std::move(weights));
  }

 private:
  const std::vector<const Isa*> isas_;
  std::vector<std::unique_ptr<Method>>
      methods_;  // Each, and then each turned, under the same name.
  int upright_count_;
};

}  // namespace

const std::shared_ptr<detail::Backend>& backend() {
  // Never destroyed, as other threads may still be calling while the process exits.
  static const auto* const instance =
      new std::shared_ptr<detail::Backend>(std::make_shared<CpuBackend>());
  return *instance;
}

}  // namespace mtlconv::cpu
