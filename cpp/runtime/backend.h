// A device: its memory, its kernels, and its own queue, which is the Encoder that it is. All of it
// may be called from several threads.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "runtime/kernel.h"

namespace mtlconv::detail {

using Info = std::vector<std::pair<std::string, std::string>>;

class Backend : public Encoder {
 public:
  Backend(std::string device_name, bool runs_on_host)
      : name(std::move(device_name)), is_host(runs_on_host) {}

  // A tuning holds only for the same lines, so none but the CPU's "threads" may vary between runs.
  virtual Info info() const = 0;
  // Those among which it now shares its work, if it is the host.
  virtual int host_threads() const { return 0; }

  // Memory that is not kept for reuse once it is released.
  virtual std::shared_ptr<Buffer> allocate_unpooled(std::size_t bytes) { return allocate(bytes); }
  // As Tensor::adopt and Tensor::share.
  virtual std::shared_ptr<Buffer> adopt(void* handle, std::size_t offset, std::size_t bytes,
                                        std::shared_ptr<void> owner) = 0;
  virtual std::pair<void*, std::size_t> share(Buffer& buffer) = 0;
  // Both wait for the work that wrote `buffer`, and throw DeviceError if any of it failed.
  virtual void wait(const Buffer& buffer) = 0;
  virtual void download(const Buffer& buffer, void* destination) = 0;
  virtual void synchronize() = 0;
  // Seconds, by the device's own clock, for what `enqueue` encodes here.
  virtual double time(const std::function<void()>& enqueue) = 0;

  // Throws DeviceError in a forked child, if it does not survive that.
  virtual void check_usable() const {}
  // Throws DeviceError inside time(), if waiting would spoil that.
  virtual void check_may_wait() const {}

  const std::string name;
  // Whether it works on a caller's arrays in place, and is done when a call returns. Its kernels
  // were compiled with the library, so they need no first-use check.
  const bool is_host;
  std::vector<std::unique_ptr<const Kernel>> kernels;  // Filled by its constructor.
  std::set<std::string> left_out;  // Those that only other platforms or earlier releases have.

  // What first_use.cpp remembers.
  struct {
    std::mutex mutex;
    std::map<std::pair<const Kernel*, Paths>, std::optional<std::string>> failures;
    std::set<std::pair<const Kernel*, DType>> warned;
  } verdicts;
  std::atomic<std::uint64_t> identity{0};  // For tuning_cache.cpp, which works it out.
};

}  // namespace mtlconv::detail
