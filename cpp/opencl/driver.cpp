// The driver for OpenCL: one context and one in-order queue for each device.
#include <algorithm>
#include <atomic>
#include <map>
#include <optional>
#include <utility>

#include "base/report.h"
#include "opencl/device.h"

namespace mtlconv::opencl {
namespace {

using gpu::Address;

// Bounds what a pending command buffer keeps from being recycled, and lets the device start on a
// long chain.
constexpr std::size_t kMostDispatches = 32;

// OpenCL itself keeps a released buffer until the work on it is done.
struct Memory : gpu::Memory {
  explicit Memory(MemObject owned) : buffer(std::move(owned)) { handle = buffer.get(); }
  const MemObject buffer;
};

cl_mem buffer_of(Address address) {
  return address.memory ? static_cast<cl_mem>(address.memory->handle) : nullptr;
}

// Every launch's event is kept, since a failed launch need not fail the ones after it.
class CommandBuffer : public gpu::CommandBuffer {
 public:
  void add(Event launch) { launches_.push_back(std::move(launch)); }
  std::size_t size() const { return launches_.size(); }
  void submit(cl_int flushed) { status_ = flushed == CL_SUCCESS ? CL_SUBMITTED : flushed; }

  State state() override {
    if (status_ == CL_SUBMITTED) status_ = poll();
    const cl_int status = status_;
    return status > CL_COMPLETE ? State::pending : status < 0 ? State::failed : State::succeeded;
  }

  void wait() override {
    if (status_ == CL_SUBMITTED) {
      const cl_event last = launches_.back().get();
      const cl_int waited = cl().WaitForEvents(1, &last), status = poll();
      // The launch's own code says more than the wait's.
      status_ = status < 0 || waited == CL_SUCCESS ? status : waited;
    }
    if (status_ != CL_COMPLETE) throw DeviceError(failure(status_, "run queued work"));
  }

  std::vector<double> launch_seconds() override {
    std::vector<double> seconds;
    for (const Event& launch : launches_) {
      const auto clock = [&](cl_profiling_info moment) {
        return query<cl_ulong>("read the clock", cl().GetEventProfilingInfo, launch.get(), moment);
      };
      const cl_ulong start = clock(CL_PROFILING_COMMAND_START);
      seconds.push_back(double(std::max(clock(CL_PROFILING_COMMAND_END), start) - start) * 1e-9);
    }
    return seconds;
  }

 private:
  static cl_int status_of(const Event& launch) {
    cl_int status = CL_SUBMITTED;
    const cl_int code = cl().GetEventInfo(launch.get(), CL_EVENT_COMMAND_EXECUTION_STATUS,
                                          sizeof(status), &status, nullptr);
    return code == CL_SUCCESS ? status : code;
  }

  // Once the last launch has ended: the first error, or CL_COMPLETE.
  cl_int poll() const {
    if (status_of(launches_.back()) > CL_COMPLETE) return CL_SUBMITTED;
    for (const Event& launch : launches_) {
      if (const cl_int status = status_of(launch); status < 0) return status;
    }
    return CL_COMPLETE;
  }

  std::vector<Event> launches_;  // Unchanged once submitted.
  std::atomic<cl_int> status_{CL_QUEUED};
};

struct Pipeline : detail::Pipeline {
  Kernel kernel;
};

class Driver : public gpu::Driver {
 public:
  explicit Driver(Device device) : device_(std::move(device)) {}

  ~Driver() override {
    flush();
    if (queue_) cl().Finish(queue_.get());
  }

  gpu::Limits limits() const override { return device_.limits; }
  detail::Info info() const override { return device_.info; }

  std::shared_ptr<gpu::Memory> allocate(std::size_t bytes) override {
    // Only with this flag does PoCL check its malloc. A GPU would reach such memory over its bus.
    const cl_mem_flags place = device_.limits.is_cpu ? CL_MEM_ALLOC_HOST_PTR : 0;
    cl_int code = CL_SUCCESS;
    const cl_mem buffer =
        cl().CreateBuffer(context(), CL_MEM_READ_WRITE | place, bytes, nullptr, &code);
    MemObject owned(buffer);
    // Drivers put off finding the memory until a buffer is used, which is too late to make room.
    if (code == CL_SUCCESS) {
      code = cl().EnqueueMigrateMemObjects(
          queue(), 1, &buffer, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr);
    }
    // Rusticl, for one, says CL_OUT_OF_RESOURCES.
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
        code == CL_OUT_OF_RESOURCES) {
      throw detail::OutOfMemory("opencl", bytes);
    }
    check(code, "allocate");
    return std::make_shared<Memory>(std::move(owned));
  }

  std::shared_ptr<gpu::Memory> adopt(void* handle, std::size_t end) override {
    const auto buffer = static_cast<cl_mem>(handle);
    const char* action = "describe a buffer";
    if (query<cl_context>(action, cl().GetMemObjectInfo, buffer, CL_MEM_CONTEXT) != context()) {
      detail::refuse("Tensor::adopt", "the buffer must belong to the device's own OpenCL context");
    }
    const auto bytes = query<std::size_t>(action, cl().GetMemObjectInfo, buffer, CL_MEM_SIZE);
    if (bytes < end) {
      detail::refuse("Tensor::adopt", "the tensor ends at byte ", end, " of a buffer of ", bytes);
    }
    check(cl().RetainMemObject(buffer), "keep a buffer");
    return std::make_shared<Memory>(MemObject(buffer));
  }

  void upload(const void* source, Address destination, std::size_t bytes) override {
    check(cl().EnqueueWriteBuffer(queue(), buffer_of(destination), CL_TRUE, destination.offset,
                                  bytes, source, 0, nullptr, nullptr),
          "copy to the device");
  }

  void download(Address source, void* destination, std::size_t bytes) override {
    check(cl().EnqueueReadBuffer(queue(), buffer_of(source), CL_TRUE, source.offset, bytes,
                                 destination, 0, nullptr, nullptr),
          "copy from the device");
  }

  std::unique_ptr<detail::Pipeline> load(const std::string& family,
                                         const std::string& name) override {
    auto pipeline = std::make_unique<Pipeline>();
    pipeline->kernel =
        create<Kernel>("create a kernel", cl().CreateKernel, program(family), name.c_str());
    const auto most =
        query<std::size_t>("describe a kernel", cl().GetKernelWorkGroupInfo, pipeline->kernel.get(),
                           device_.id, CL_KERNEL_WORK_GROUP_SIZE);
    pipeline->max_threads = std::min(int(most), device_.limits.max_threads);
    return pipeline;
  }

  std::shared_ptr<gpu::CommandBuffer> dispatch(const gpu::Dispatch& dispatch) override {
    const cl_kernel kernel = static_cast<const Pipeline*>(dispatch.pipeline)->kernel.get();
    cl_uint index = 0;
    const auto pass = [&](const void* value, std::size_t bytes) {
      check(cl().SetKernelArg(kernel, index++, bytes, value), "set a kernel's argument");
    };
    cl_ulong offsets[detail::kMostBindings] = {};
    while (index < dispatch.buffer_count) {
      const cl_mem buffer = buffer_of(dispatch.buffers[index]);
      offsets[index] = dispatch.buffers[index].offset;
      pass(&buffer, sizeof(buffer));
    }
    pass(dispatch.params, dispatch.params_bytes);
    pass(offsets, sizeof(offsets));

    const std::size_t threads = dispatch.threads, total = threads * dispatch.groups;
    cl_event launch = nullptr;
    check(cl().EnqueueNDRangeKernel(queue(), kernel, 1, nullptr, &total, &threads, 0, nullptr,
                                    &launch),
          "launch a kernel");
    if (!open_) {
      open_ = std::make_shared<CommandBuffer>();
      if (timed_) timed_->push_back(open_);
    }
    const auto commands = open_;
    commands->add(Event(launch));
    if (commands->size() >= kMostDispatches && !timed_) flush();
    return commands;
  }

  void flush() override {
    if (const auto commands = std::exchange(open_, nullptr))
      commands->submit(cl().Flush(queue_.get()));
  }

  double time(const std::function<void()>& enqueue) override {
    flush();
    const std::shared_ptr<void> restore(nullptr, [this](void*) { timed_.reset(); });
    timed_.emplace();
    enqueue();
    flush();
    // Gaps between launches are left out: they show the CPU's pace.
    double total = 0;
    for (const auto& commands : *timed_) {
      commands->wait();
      for (const double seconds : commands->launch_seconds()) total += seconds;
    }
    return total;
  }

 private:
  // Both are made at first use, since they cost time and memory on a device that is only listed.
  cl_context context() {
    if (!context_) {
      context_ = create<Context>("create a context", cl().CreateContext, nullptr, 1, &device_.id,
                                 nullptr, nullptr);
    }
    return context_.get();
  }

  cl_command_queue queue() {
    if (!queue_) {
      queue_ = create<CommandQueue>("create a queue", cl().CreateCommandQueue, context(),
                                    device_.id, CL_QUEUE_PROFILING_ENABLE);
    }
    return queue_.get();
  }

  // A build takes seconds, so one that failed is not tried again for the family's other kernels.
  cl_program program(const std::string& family) {
    Family& built = families_[family];
    try {
      if (!built.program && built.failure.empty()) {
        built.program = build_family(device_, context(), family);
      }
    } catch (const DeviceError& error) {
      built.failure = error.what();
    }
    if (!built.program) throw DeviceError(built.failure);
    return built.program.get();
  }

  struct Family {
    Program program;
    std::string failure;
  };

  const Device device_;
  Context context_;
  CommandQueue queue_;
  std::map<std::string, Family> families_;
  std::shared_ptr<CommandBuffer> open_;
  std::optional<std::vector<std::shared_ptr<CommandBuffer>>> timed_;  // Inside time().
};

}  // namespace
}  // namespace mtlconv::opencl

mtlconv::gpu::Drivers mtlconv::gpu::open_opencl() {
  Drivers drivers;
  for (opencl::Device& device : opencl::usable_devices()) {
    drivers.push_back(std::make_unique<opencl::Driver>(std::move(device)));
  }
  return drivers;
}
