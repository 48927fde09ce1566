// What a GPU API must provide. A driver allocates, loads, dispatches, waits and times, on one
// ordered queue; it knows no op, and nothing of pooling or which buffer depends on which work.
//
// Calls to a Driver are serialized by its owner, from any thread. Memory and CommandBuffer objects
// may be used and destroyed on any thread at any time, also after the Driver. A Driver's destructor
// finishes whatever is still queued. Failures are DeviceError, or OutOfMemory.
#pragma once

#include "gpu/embedded_file.h"
#include "runtime/backend.h"

namespace mtlconv::gpu {

using namespace detail;

// Selects the planner's table of constants.
enum class Architecture { apple, nvidia, other };

// Whose builds of the shaders have a kernel. OpenCL's build is like NVIDIA's.
enum class Platforms { all, apple, nvidia };

struct Limits {
  Architecture architecture = Architecture::other;
  Platforms platform = Platforms::nvidia;
  std::string model;    // As the system names it, where that tells the planner more.
  bool is_cpu = false;  // Such a device never becomes the default.
  bool has_matrix_units = false;
  // Whether kernels find a constant table after their parameters, rather than in its buffer.
  bool tables_in_params = false;
  bool has_half_arithmetic = true;
  bool copies_slots = true;  // Whether its shaders have a shared.h.
  bool can_replay = false;
  bool inlines_silu = false;  // As its shaders' INLINES_SILU.
  int cores = 0;              // 0 if unknown.
  // For a device whose speed may be far from the estimates. Its driver has
  // CommandBuffer::launch_seconds(), and allows flush() and waits inside time().
  bool needs_calibration = false;
  int fewest_groups = 1;  // That keep such a device busy.
  int max_threads = 0;
  std::size_t threadgroup_bytes = 0;
  std::size_t max_buffer_bytes = 0;
  std::size_t total_bytes = 0;
};

// One allocation. It may be destroyed while queued work still uses it, which must be harmless.
class Memory {
 public:
  virtual ~Memory() = default;
  void* handle = nullptr;  // As in DLPack.
  void* host = nullptr;    // Where the CPU can read and write it in place, if it can.
  bool handle_is_address = false;
};

// Dispatches that are submitted together and succeed or fail together.
class CommandBuffer {
 public:
  enum class State { pending, succeeded, failed };
  virtual ~CommandBuffer() = default;
  // Never blocks, and is cheap for a command buffer that has not been submitted.
  virtual State state() = 0;
  // Only after Driver::flush(). Throws DeviceError, at every call, if the command buffer failed.
  virtual void wait() = 0;
  // Each launch's time, once the command buffer has succeeded. See Limits::needs_calibration.
  virtual std::vector<double> launch_seconds() { return {}; }
};

struct Address {
  const Memory* memory = nullptr;  // Null for a buffer that the kernel will not touch.
  std::size_t offset = 0;          // In bytes, aligned at least to the element type.
};

// Grids and threadgroups have one dimension, and threadgroup memory is declared by the kernel.
struct Dispatch {
  const Pipeline* pipeline = nullptr;
  std::array<Address, kMostBindings> buffers;  // The first `buffer_count`, in the kernel's order.
  std::size_t buffer_count = 0;
  const void* params = nullptr;
  std::size_t params_bytes = 0;
  std::uint32_t groups = 0, threads = 0;
  double seconds = 0;  // Estimated.
};

class Driver {
 public:
  virtual ~Driver() = default;

  virtual Limits limits() const = 0;
  // Begins with "model", and says under "shaders" how they were built.
  virtual Info info() const = 0;
  // If not, a child that is forked from now on can use no GPU.
  virtual bool survives_fork() const { return false; }

  // `bytes` is a positive multiple of 16. The memory is aligned to 16 bytes.
  virtual std::shared_ptr<Memory> allocate(std::size_t bytes) = 0;
  // Wraps someone else's memory, refusing it if it is known to be shorter than `end` bytes.
  virtual std::shared_ptr<Memory> adopt(void* handle, std::size_t end) = 0;
  // These two are called only for memory without `host`. They come after all queued work, and
  // are done with the host's memory when they return.
  virtual void upload(const void* source, Address destination, std::size_t bytes) = 0;
  virtual void download(Address source, void* destination, std::size_t bytes) = 0;

  // `family` is the stem of a file in shaders/. Called once for each kernel.
  virtual std::unique_ptr<Pipeline> load(const std::string& family, const std::string& name) = 0;
  // Queues a launch, and returns the command buffer that it joined. A driver may submit a command
  // buffer when it has grown long.
  virtual std::shared_ptr<CommandBuffer> dispatch(const Dispatch& dispatch) = 0;
  // The same for several, if Limits::can_replay. `recording` is the driver's to fill, and comes
  // back with the same dispatches, of which only the buffers may differ. It may outlive the driver.
  virtual std::shared_ptr<CommandBuffer> replay(const std::vector<Dispatch>&,
                                                std::shared_ptr<void>& /*recording*/) {
    throw std::logic_error("this driver cannot replay");
  }
  // Submits the open command buffer, if there is one.
  virtual void flush() = 0;
  // Seconds on the GPU's clock for what `enqueue` dispatches. It runs that work and waits for it.
  // The queue is idle beforehand. `enqueue` may call allocate(), load() and dispatch(), and throw.
  virtual double time(const std::function<void()>& enqueue) = 0;
};

// Each opens every device of its API, the best first, or throws DeviceError saying why it cannot.
// A null driver holds the index of a device that is too old.
using Drivers = std::vector<std::unique_ptr<Driver>>;
Drivers open_metal();
Drivers open_cuda();
Drivers open_opencl();

// The file called `name` in a table that ends with a null name, or null.
inline const EmbeddedFile* find_embedded(const EmbeddedFile* table, const std::string& name) {
  for (; table->name; ++table) {
    if (name == table->name) return table;
  }
  return nullptr;
}

}  // namespace mtlconv::gpu
