// The driver for NVIDIA GPUs, on CUDA's runtime. It is linked statically and finds the system's
// driver by itself, so the library also loads where there is none.
#include "gpu/driver.h"

#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <utility>

#include "core/report.h"

namespace mtlconv::gpu {

extern const EmbeddedFile kCudaShaders[];

namespace {

using detail::join;

// Bounds what a pending batch keeps from being recycled or released.
constexpr int kDispatchesInBatch = 256;

// Starting a kernel before its predecessor ends saves a microsecond, but its threadgroups take
// whichever cores have room first. With a few for each core that is uneven, and costs up to a half.
bool gains_by_overlap(const Dispatch& dispatch, int cores) {
  const double groups_on_core = double(dispatch.groups) / cores;
  if (groups_on_core <= 1.5 || groups_on_core >= 16) return true;
  return dispatch.seconds < (groups_on_core <= 6 ? 11e-6 : 16e-6);
}

std::string describe(cudaError_t error) {
  return join(cudaGetErrorName(error), " (", cudaGetErrorString(error), ")");
}

void check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw DeviceError(join("CUDA failed to ", action, ": ", describe(error)));
}

// Other libraries share this thread's current device, so it is put back.
class OnDevice {
 public:
  explicit OnDevice(int index) : index_(index) {
    if (cudaGetDevice(&previous_) != cudaSuccess || previous_ != index) cudaSetDevice(index);
  }
  ~OnDevice() {
    if (previous_ != index_) cudaSetDevice(previous_);
  }

 private:
  int index_, previous_ = 0;
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

Owned<cudaEvent_t> make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return {event, cudaEventDestroy};
}

class CudaMemory : public Memory {
 public:
  CudaMemory(void* address, int owning_device) : owning_device_(owning_device) {
    handle = address;
    handle_is_address = true;
  }
  // cudaFree waits for the device, and with it for any work on this memory.
  ~CudaMemory() override {
    if (owning_device_ < 0) return;
    const OnDevice scope(owning_device_);
    cudaFree(handle);
  }

 private:
  int owning_device_;
};

class CudaBatch : public Batch {
 public:
  void submit(cudaStream_t stream) {
    const cudaError_t recorded = cudaEventRecord(event_.get(), stream);
    if (recorded != cudaSuccess) result_ = recorded;
    submitted_ = true;
  }
  void finish(cudaError_t result) { result_ = result; }

  State state() override {
    if (submitted_ && result_ == cudaErrorNotReady) note(cudaEventQuery(event_.get()));
    const cudaError_t result = result_;
    return result == cudaErrorNotReady ? State::pending
           : result == cudaSuccess     ? State::succeeded
                                       : State::failed;
  }
  void wait() override {
    if (result_ == cudaErrorNotReady) note(cudaEventSynchronize(event_.get()));
    check(result_, "run queued work");
  }

 private:
  void note(cudaError_t result) {
    if (result != cudaErrorNotReady) result_ = result;
  }

  const Owned<cudaEvent_t> event_ = make_event(cudaEventDisableTiming);
  std::atomic<bool> submitted_{false};
  std::atomic<cudaError_t> result_{cudaErrorNotReady};
};

struct CudaPipeline : Pipeline {
  cudaKernel_t kernel = nullptr;
};

void* address_of(Binding binding) {
  return binding.memory ? static_cast<char*>(binding.memory->handle) + binding.offset : nullptr;
}

class CudaDriver : public Driver {
 public:
  CudaDriver(int index, const cudaDeviceProp& properties)
      : index_(index), properties_(properties) {}

  ~CudaDriver() override {
    if (stream_) cudaStreamSynchronize(stream_.get());
    if (open_) open_->finish(cudaSuccess);
  }

  Limits limits() const override {
    Limits limits;
    limits.architecture = Architecture::nvidia;
    limits.has_matrix_units = true;
    limits.cores = properties_.multiProcessorCount;
    limits.max_threads = properties_.maxThreadsPerBlock;
    limits.threadgroup_bytes = properties_.sharedMemPerBlock;
    limits.max_buffer_bytes = limits.total_bytes = properties_.totalGlobalMem;
    return limits;
  }

  detail::Info info() const override {
    return {{"model", properties_.name},
            {"compute capability", join(properties_.major, '.', properties_.minor)},
            {"shaders", "compiled by nvcc for " MTLCONV_CUDA_ARCHITECTURES}};
  }

  std::shared_ptr<Memory> allocate(std::size_t bytes) override {
    const OnDevice scope(index_);
    void* address = nullptr;
    const cudaError_t result = cudaMalloc(&address, bytes);
    if (result == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw detail::OutOfMemory("cuda", bytes);
    }
    check(result, "allocate");
    return std::make_shared<CudaMemory>(address, index_);
  }

  std::shared_ptr<Memory> adopt(void* handle, std::size_t) override {
    const OnDevice scope(index_);
    const cudaPointerAttributes attributes = attributes_of(handle);
    if (attributes.type == cudaMemoryTypeUnregistered || attributes.device != index_) {
      detail::refuse("Tensor::adopt", "the address ", handle, " must be memory of CUDA device ",
                     index_);
    }
    return std::make_shared<CudaMemory>(handle, -1);
  }

  void upload(const void* source, Binding destination, std::size_t bytes) override {
    const OnDevice scope(index_);
    check(cudaMemcpyAsync(address_of(destination), source, bytes, cudaMemcpyHostToDevice, stream()),
          "copy to the device");
    // Ordinary memory has been read by now, but pinned memory is read later.
    if (attributes_of(source).type != cudaMemoryTypeUnregistered) {
      check(cudaStreamSynchronize(stream()), "copy to the device");
    }
  }

  void download(Binding source, void* destination, std::size_t bytes) override {
    const OnDevice scope(index_);
    check(cudaMemcpyAsync(destination, address_of(source), bytes, cudaMemcpyDeviceToHost, stream()),
          "copy from the device");
    check(cudaStreamSynchronize(stream()), "copy from the device");
  }

  std::unique_ptr<Pipeline> load(const std::string& family, const std::string& name) override {
    const OnDevice scope(index_);
    auto library = libraries_.find(family);
    if (library == libraries_.end()) {
      cudaLibrary_t loaded = nullptr;
      check(cudaLibraryLoadData(&loaded, find_embedded(kCudaShaders, family)->data, nullptr,
                                nullptr, 0, nullptr, nullptr, 0),
            "load shaders");
      library = libraries_.emplace(family, Owned<cudaLibrary_t>(loaded, cudaLibraryUnload)).first;
    }
    auto pipeline = std::make_unique<CudaPipeline>();
    check(cudaLibraryGetKernel(&pipeline->kernel, library->second.get(), name.c_str()),
          "find a kernel");
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, pipeline->kernel), "load a kernel");
    pipeline->max_threads = attributes.maxThreadsPerBlock;
    // Only code built for 9.0 or later waits for its predecessor by itself.
    overlaps_launches_ = attributes.ptxVersion >= 90;
    return pipeline;
  }

  std::shared_ptr<Batch> dispatch(const Dispatch& dispatch) override {
    const OnDevice scope(index_);
    if (!open_) open_ = std::make_shared<CudaBatch>();
    void* addresses[kSlotCount];
    void* arguments[kSlotCount + 1];
    for (int slot = 0; slot < kSlotCount; ++slot) {
      addresses[slot] = address_of(dispatch.bindings[slot]);
      arguments[slot] = &addresses[slot];
    }
    arguments[kSlotCount] = const_cast<void*>(dispatch.params);

    cudaLaunchAttribute overlap = {};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const bool overlaps =
        overlaps_launches_ && gains_by_overlap(dispatch, properties_.multiProcessorCount);
    const cudaLaunchConfig_t config = {
        dim3(dispatch.groups), dim3(dispatch.threads), 0, stream(), &overlap, overlaps};
    check(cudaLaunchKernelExC(&config, static_cast<const CudaPipeline*>(dispatch.pipeline)->kernel,
                              arguments),
          "launch a kernel");
    const auto batch = open_;
    if (++open_dispatches_ >= kDispatchesInBatch && !recording_) flush();
    return batch;
  }

  void flush() override {
    open_dispatches_ = 0;
    if (const auto batch = std::exchange(open_, nullptr)) batch->submit(stream_.get());
  }

  // The work is recorded as a graph and then run, so that the CPU's pace is not part of its time.
  double time(const std::function<void()>& enqueue) override {
    const OnDevice scope(index_);
    const auto start = make_event(cudaEventDefault), end = make_event(cudaEventDefault);
    std::exception_ptr failure;
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "start recording");
    recording_ = true;
    try {
      check(cudaEventRecordWithFlags(start.get(), stream(), cudaEventRecordExternal), "time work");
      enqueue();
      check(cudaEventRecordWithFlags(end.get(), stream(), cudaEventRecordExternal), "time work");
    } catch (...) {
      failure = std::current_exception();
    }
    recording_ = false;
    const cudaError_t result = run_recording();
    if (const auto batch = std::exchange(open_, nullptr)) batch->finish(result);
    if (failure) std::rethrow_exception(failure);
    check(result, "run timed work");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "read the clock");
    return milliseconds * 1e-3;
  }

 private:
  // Made at first use, since a context costs time and memory on a device that is only listed. It
  // is ordered with the default stream, on which other libraries hand over their tensors.
  cudaStream_t stream() {
    if (!stream_) {
      cudaStream_t made = nullptr;
      check(cudaStreamCreate(&made), "create a stream");
      stream_.reset(made);
    }
    return stream_.get();
  }

  static cudaPointerAttributes attributes_of(const void* address) {
    cudaPointerAttributes attributes;
    check(cudaPointerGetAttributes(&attributes, address), "look up an address");
    return attributes;
  }

  cudaError_t run_recording() {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    cudaError_t result = cudaStreamEndCapture(stream(), &graph);
    if (result == cudaSuccess) result = cudaGraphInstantiate(&runnable, graph);
    if (result == cudaSuccess) result = cudaGraphUpload(runnable, stream());
    if (result == cudaSuccess) result = cudaGraphLaunch(runnable, stream());
    if (result == cudaSuccess) result = cudaStreamSynchronize(stream());
    if (runnable) cudaGraphExecDestroy(runnable);
    if (graph) cudaGraphDestroy(graph);
    return result;
  }

  const int index_;
  const cudaDeviceProp properties_;
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  std::map<std::string, Owned<cudaLibrary_t>> libraries_;
  std::shared_ptr<CudaBatch> open_;
  int open_dispatches_ = 0;
  bool recording_ = false, overlaps_launches_ = false;
};

}  // namespace

Drivers open_cuda() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "list devices");
  Drivers drivers;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties;
    check(cudaGetDeviceProperties(&properties, index), "describe a device");
    if (properties.major < 8) {
      throw DeviceError(join(properties.name, " is older than compute capability 8.0"));
    }
    drivers.push_back(std::make_unique<CudaDriver>(index, properties));
  }
  return drivers;
}

}  // namespace mtlconv::gpu
