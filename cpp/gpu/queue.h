// A driver made safe to share: one lock, pooled buffers, and a record of which work each buffer
// depends on, so that the CPU never touches one early and no failure is read as numbers.
#pragma once

#include <deque>
#include <map>

#include "gpu/calibration.h"
#include "gpu/pool.h"

namespace mtlconv::gpu {

// A step may have a constant table after its parameters.
constexpr std::size_t kLargestParams = 1024, kLargestTable = 2048;

class GpuBuffer : public Buffer {
 public:
  GpuBuffer(std::shared_ptr<Pool> pool, Allocation block, std::size_t offset, std::size_t size);
  ~GpuBuffer() override { pool_->give_back(std::move(block_)); }

 private:
  friend class Queue;
  const std::shared_ptr<Pool> pool_;
  const std::size_t offset_;
  // Guarded by the queue's lock.
  mutable Allocation block_;
  mutable std::vector<std::shared_ptr<CommandBuffer>>
      sources_;  // Unfinished or failed work behind it.
};

// Takes a dispatch in the queue's stead.
using Redirect = std::function<void(const Dispatch&)>;

class Queue : public Backend {
 public:
  Queue(std::string device_name, std::unique_ptr<Driver> driver);
  ~Queue() override;

  const Limits& limits() const { return limits_; }
  Info info() const override;
  void check_usable() const override;
  void check_may_wait() const override;

  std::shared_ptr<Buffer> allocate(std::size_t bytes, Writer writer);
  std::shared_ptr<Buffer> allocate(std::size_t bytes) override {
    return allocate(bytes, Writer::queue);
  }
  std::shared_ptr<Buffer> allocate_unpooled(std::size_t bytes) override;
  std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes, Writer writer);
  std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes) override {
    return upload(data, bytes, Writer::host);
  }
  std::shared_ptr<Buffer> adopt(void* handle, std::size_t offset, std::size_t bytes,
                                std::shared_ptr<void> owner) override;
  std::pair<void*, std::size_t> share(Buffer& buffer) override;
  void wait(const Buffer& buffer) override;
  void download(const Buffer& buffer, void* destination) override;
  void synchronize() override;
  double time(const std::function<void()>& enqueue) override;

  // Builds the kernel at its first use. Throws DeviceError, every time, if that failed.
  std::shared_ptr<const Pipeline> pipeline(const std::string& family, const std::string& entry);
  // Launches a step, in parts if it is long, here or through `redirect`.
  void submit(const Step& step, const Arguments& arguments, const Redirect* redirect);

 private:
  using Lock = std::unique_lock<std::recursive_mutex>;
  using CommandBuffers = std::vector<std::shared_ptr<CommandBuffer>>;

  Lock acquire() const;
  // Whether the caller can be made to wait for the device to catch up.
  bool may_hold_back() const;
  void limit_dropped_bytes();
  // The next launch of a step, which may take fewer groups than this if fewer are left.
  struct Part {
    std::uint32_t groups = 0;
    Calibration::Workload* workload = nullptr;  // Null if the device needs no calibration.
    double slowdown = 1;
    bool is_slow = false;
  };
  Part next_part(const Step& step);
  void launch(const Step& step, const Arguments& arguments) override {
    submit(step, arguments, nullptr);
  }
  bool replay(const Program& program, const BoundBuffers& buffers) override;
  static Dispatch whole_dispatch(const Step& step, const Arguments& arguments);
  void record(const Step& step, const Arguments& arguments, bool continues,
              const std::shared_ptr<CommandBuffer>& commands);
  void pace(double seconds, std::size_t most_ahead);
  // Waits without the lock, for work whose failure is reported elsewhere.
  void outwait(Lock lock, CommandBuffers command_buffers);
  // The same, answering an interrupt after each long command buffer on the way.
  void outwait_in_steps(Lock lock, const CommandBuffers& command_buffers);
  void drain();
  void forget_finished();

  std::unique_ptr<Driver> driver_;
  const Limits limits_;
  std::shared_ptr<Pool> pool_;

  // Recursive, since time() holds it while its caller queues work.
  mutable std::recursive_mutex mutex_;
  struct Built {
    std::shared_ptr<Pipeline> pipeline;
    std::string failure;
  };
  std::map<std::string, Built> pipelines_;
  std::deque<std::shared_ptr<CommandBuffer>> unfinished_, long_ones_;
  std::shared_ptr<CommandBuffer> unreported_failure_;
  Calibration calibration_;
  double open_seconds_ = 0;
  bool timing_ = false;
  std::vector<std::shared_ptr<Memory>> timed_memory_;
};

}  // namespace mtlconv::gpu
