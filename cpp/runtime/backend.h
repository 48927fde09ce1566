// What the core asks of a device. The CPU implements it directly; every GPU shares the
// implementation in gpu/backend.h. All of it may be called from several threads.
#pragma once

#include <mtlconv/tensor.h>

#include <string_view>

#include "ops/convolution.h"

namespace mtlconv::detail {

// A range of a device's memory. The CPU back end needs no more than `host`, so the core also wraps
// a caller's array in a plain Buffer for it; such an array is only aligned to its element type.
class Buffer {
 public:
  Buffer(void* host_address, std::size_t byte_size)
      : host(host_address), start(reinterpret_cast<std::uintptr_t>(host)), bytes(byte_size) {}
  virtual ~Buffer() = default;

  bool overlaps(const Buffer& other) const {
    return space == other.space && start < other.start + other.bytes && other.start < start + bytes;
  }

  void* host;                   // Null if the CPU cannot address it.
  const void* space = nullptr;  // What `start` counts from; null if it is an address.
  std::uintptr_t start;
  std::size_t bytes;
};

// One way to run a problem.
struct Candidate {
  std::string_view kernel;  // Its public name, in static storage.
  int id = 0;               // The back end's own number for that kernel.
  int packing = 0;          // Candidates for one filter with equal numbers share packed weights.
  int threads = 0;
  int splits = 1;
  double seconds = 0;  // Estimated.
};

// Weights, bias and slopes as one kind of kernel reads them, for any input size.
class PackedWeights {
 public:
  virtual ~PackedWeights() = default;
};

// A problem made ready to run. `y` never overlaps an input; `residual` may be null.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run(const Buffer& x, const Buffer* residual, Buffer& y) const = 0;
};

using Info = std::vector<std::pair<std::string, std::string>>;

class Backend {
 public:
  explicit Backend(std::string device_name) : name(std::move(device_name)) {}
  virtual ~Backend() = default;

  virtual Info info() const = 0;
  virtual std::vector<std::string> kernels() const = 0;

  // `bytes` may be 0. Both throw OutOfMemory.
  virtual std::shared_ptr<Buffer> allocate(std::size_t bytes) = 0;
  virtual std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes) = 0;
  // As Tensor::adopt and Tensor::share.
  virtual std::shared_ptr<Buffer> adopt(void* handle, std::size_t offset, std::size_t bytes,
                                        std::shared_ptr<void> owner) = 0;
  virtual Tensor::Location share(Buffer& buffer) = 0;
  // Both wait for the work that wrote `buffer`, and throw DeviceError if any of it failed.
  virtual void wait(const Buffer& buffer) = 0;
  virtual void download(const Buffer& buffer, void* destination) = 0;
  virtual void synchronize() = 0;
  virtual double time(const std::function<void()>& enqueue) = 0;

  // Whether this thread's work goes into an application's own encoder, where nothing may wait.
  virtual bool encodes_externally() const { return false; }

  // No count in `conversion` is 0, and the buffers do not overlap.
  virtual void convert(const Conversion& conversion, const Buffer& from, Buffer& to) = 0;

  // Every kernel that can run `conv`, the most promising first.
  virtual std::vector<Candidate> candidates(const Convolution& conv) = 0;
  // Builds the candidate's kernel, and says whether its threadgroup is allowed. A faulty kernel
  // stays on offer, so that forcing it, as `check` does, gives the reason.
  virtual bool fits(const Convolution&, const Candidate&) { return true; }
  // Builds and checks the candidate's kernel on its first use. Returns why the candidate cannot
  // be used, or nothing. With `warn`, a kernel found to be faulty is reported, once.
  virtual std::optional<std::string> obstacle(const Convolution&, const Candidate&, bool /*warn*/) {
    return {};
  }
  // The result serves every problem with this filter and type whose candidate has this `packing`.
  virtual std::shared_ptr<const PackedWeights> pack(const Convolution& conv, const Weights& weights,
                                                    const Candidate& candidate) = 0;
  virtual std::shared_ptr<const Executable> prepare(
      const Convolution& conv, const Candidate& candidate,
      std::shared_ptr<const PackedWeights> weights) = 0;

  const std::string name;
};

// Lets the library's own code into the public classes.
struct Access {
  static Backend& backend(const Device& device) { return *device.backend_; }
  static Device device(std::shared_ptr<Backend> backend) { return Device(std::move(backend)); }
  static const std::shared_ptr<Buffer>& buffer(const Tensor& tensor) { return tensor.buffer_; }
  static Tensor tensor(std::shared_ptr<Buffer> buffer, Shape shape, DType dtype, Device device) {
    return Tensor(std::move(buffer), std::move(shape), dtype, std::move(device));
  }
};

}  // namespace mtlconv::detail

namespace mtlconv::cpu {

// The one CPU back end, named "cpu". Its work is done when a call returns.
const std::shared_ptr<detail::Backend>& backend();

}  // namespace mtlconv::cpu
