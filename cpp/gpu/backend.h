// The back end of every GPU: the planner and the kernel families, on any driver.
#pragma once

#include <set>

#include "gpu/external.h"
#include "gpu/queue.h"

namespace mtlconv::gpu {

class GpuBackend final : public detail::Backend {
  using Buffer = detail::Buffer;
  using Candidate = detail::Candidate;
  using Convolution = detail::Convolution;

 public:
  GpuBackend(std::string device_name, std::unique_ptr<Driver> driver)
      : Backend(std::move(device_name)), queue_(*this, std::move(driver)) {}

  const Limits& limits() const { return queue_.limits(); }
  detail::Info info() const override;
  std::vector<std::string> kernels() const override;

  std::shared_ptr<Buffer> allocate(std::size_t bytes) override { return queue_.allocate(bytes); }
  std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes) override {
    return queue_.upload(data, bytes);
  }
  std::shared_ptr<Buffer> adopt(void* handle, std::size_t offset, std::size_t bytes,
                                std::shared_ptr<void> owner) override {
    return queue_.adopt(handle, offset, bytes, std::move(owner));
  }
  Tensor::Location share(Buffer& buffer) override { return queue_.share(buffer); }
  void wait(const Buffer& buffer) override { queue_.wait(buffer); }
  void download(const Buffer& buffer, void* destination) override {
    queue_.download(buffer, destination);
  }
  void synchronize() override { queue_.synchronize(); }
  double time(const std::function<void()>& enqueue) override { return queue_.time(enqueue); }
  bool encodes_externally() const override { return ExternalEncoding::current(*this); }

  void convert(const detail::Conversion& conversion, const Buffer& from, Buffer& to) override;

  std::vector<Candidate> candidates(const Convolution& conv) override;
  bool fits(const Convolution& conv, const Candidate& candidate) override;
  std::optional<std::string> obstacle(const Convolution& conv, const Candidate& candidate,
                                      bool warn) override;
  std::shared_ptr<const detail::PackedWeights> pack(const Convolution& conv,
                                                    const detail::Weights& weights,
                                                    const Candidate& candidate) override;
  std::shared_ptr<const detail::Executable> prepare(
      const Convolution& conv, const Candidate& candidate,
      std::shared_ptr<const detail::PackedWeights> weights) override;

 private:
  // Runs `check` unless `key` has a verdict already. Returns what it threw, or nothing.
  std::optional<std::string> verdict(const std::string& key, const std::function<void()>& check);

  Queue queue_;
  std::mutex verdicts_mutex_;
  std::map<std::string, std::optional<std::string>> verdicts_;
  std::set<std::string> warned_;
};

}  // namespace mtlconv::gpu
