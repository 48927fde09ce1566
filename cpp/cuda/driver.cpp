// The driver for NVIDIA GPUs, on CUDA's runtime. It is linked statically and finds the system's
// driver by itself, so the library also loads where there is none.
#include "gpu/driver.h"

#include <atomic>
#include <map>
#include <utility>

#include "base/report.h"
#include "cuda/context.h"
#include "gpu/pool.h"

namespace mtlconv::gpu {

extern const EmbeddedFile kCudaShaders[];

namespace {

using namespace cuda;

// Bounds what a pending command buffer keeps from being recycled or released.
constexpr int kMostDispatches = 256;

Owned<cudaEvent_t> make_event(CUcontext context, unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return {event, {context, cudaEventDestroy}};
}

Owned<cudaStream_t> make_stream(CUcontext context, unsigned flags) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, flags), "create a stream");
  return {stream, {context, cudaStreamDestroy}};
}

struct CudaMemory : Memory {
  explicit CudaMemory(void* address) {
    handle = address;
    handle_is_address = true;
  }
  // Null if adopted. cudaFree waits for the device, and with it for any work on this memory.
  Owned<void*> allocation;
};

class CudaCommands : public CommandBuffer {
 public:
  explicit CudaCommands(CUcontext context)
      : context_(context), event_(make_event(context, cudaEventDisableTiming)) {}

  void submit(cudaStream_t stream) {
    const InContext scope(context_);
    const cudaError_t recorded = cudaEventRecord(event_.get(), stream);
    if (recorded != cudaSuccess) result_ = recorded;
    submitted_ = true;
  }
  void finish(cudaError_t result) { result_ = result; }

  State state() override {
    if (submitted_ && result_ == cudaErrorNotReady) ask(cudaEventQuery);
    const cudaError_t result = result_;
    return result == cudaErrorNotReady ? State::pending
           : result == cudaSuccess     ? State::succeeded
                                       : State::failed;
  }
  void wait() override {
    if (result_ == cudaErrorNotReady) ask(cudaEventSynchronize);
    check(result_, "run queued work");
  }

 private:
  void ask(cudaError_t (*call)(cudaEvent_t)) {
    const InContext scope(context_);
    const cudaError_t result = call(event_.get());
    if (result != cudaErrorNotReady) result_ = result;
  }

  const CUcontext context_;
  const Owned<cudaEvent_t> event_;
  std::atomic<bool> submitted_{false};
  std::atomic<cudaError_t> result_{cudaErrorNotReady};
};

struct CudaPipeline : Pipeline {
  cudaKernel_t kernel = nullptr;
  std::size_t shared_bytes = 0;
  bool awaits_inputs = false;
};

void* address_of(Address address) {
  return address.memory ? static_cast<char*>(address.memory->handle) + address.offset : nullptr;
}

using Addresses = std::array<void*, kMostBindings>;

// A dispatch's arguments, as a kernel takes them.
struct KernelArguments {
  explicit KernelArguments(const Dispatch& dispatch) {
    for (std::size_t i = 0; i < dispatch.buffer_count; ++i) {
      addresses[i] = address_of(dispatch.buffers[i]);
      pointers[i] = &addresses[i];
    }
    pointers[dispatch.buffer_count] = const_cast<void*>(dispatch.params);
  }
  KernelArguments(const KernelArguments&) = delete;

  Addresses addresses = {};
  void* pointers[kMostBindings + 1];
};

const CudaPipeline& pipeline_of(const Dispatch& dispatch) {
  return *static_cast<const CudaPipeline*>(dispatch.pipeline);
}

// A CUDA graph, with a node for each dispatch and the addresses that it has now.
struct Recording {
  ~Recording() {
    if (forked()) static_cast<void>(graph.release()), static_cast<void>(runnable.release());
  }
  Owned<cudaGraph_t> graph;
  Owned<cudaGraphExec_t> runnable;
  std::vector<std::pair<cudaGraphNode_t, Addresses>> nodes;
};

class CudaDriver : public Driver {
 public:
  CudaDriver(int index, const cudaDeviceProp& properties)
      : index_(index), properties_(properties) {}

  ~CudaDriver() override {
    if (!stream_) return;
    const InContext scope(context_);
    cudaStreamSynchronize(stream_.get());
    if (open_) open_->finish(cudaSuccess);
  }

  Limits limits() const override {
    Limits limits;
    limits.architecture = Architecture::nvidia;
    limits.has_matrix_units = limits.tables_in_params = limits.inlines_silu = true;
    limits.can_replay = true;
    limits.cores = properties_.multiProcessorCount;
    limits.max_threads = properties_.maxThreadsPerBlock;
    limits.threadgroup_bytes = properties_.sharedMemPerBlockOptin;
    limits.max_buffer_bytes = limits.total_bytes = properties_.totalGlobalMem;
    return limits;
  }

  Info info() const override {
    int version = 0;
    cudaDriverGetVersion(&version);
    return {{"model", properties_.name},
            {"driver", join("for CUDA ", version / 1000, '.', version % 1000 / 10)},
            {"compute capability", join(properties_.major, '.', properties_.minor)},
            {"shaders", "compiled by nvcc for " MTLCONV_CUDA_ARCHITECTURES}};
  }

  std::shared_ptr<Memory> allocate(std::size_t bytes) override {
    const InContext scope(context());
    void* address = nullptr;
    const cudaError_t result = cudaMalloc(&address, bytes);
    if (result == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw OutOfMemory("cuda", bytes);
    }
    check(result, "allocate");
    auto memory = std::make_shared<CudaMemory>(address);
    memory->allocation = {address, {context_, cudaFree}};
    return memory;
  }

  std::shared_ptr<Memory> adopt(void* handle, std::size_t) override {
    const InContext scope(context());
    const cudaPointerAttributes attributes = attributes_of(handle);
    if (attributes.type == cudaMemoryTypeUnregistered || attributes.device != index_) {
      refuse("Tensor::adopt", "the address ", handle, " must be memory of CUDA device ", index_);
    }
    return std::make_shared<CudaMemory>(handle);
  }

  void upload(const void* source, Address destination, std::size_t bytes) override {
    const InContext scope(context());
    check(cudaMemcpyAsync(address_of(destination), source, bytes, cudaMemcpyHostToDevice, stream()),
          "copy to the device");
    // Ordinary memory has been read by now, but pinned memory is read later.
    if (attributes_of(source).type != cudaMemoryTypeUnregistered) {
      check(cudaStreamSynchronize(stream()), "copy to the device");
    }
  }

  void download(Address source, void* destination, std::size_t bytes) override {
    const InContext scope(context());
    check(cudaMemcpyAsync(destination, address_of(source), bytes, cudaMemcpyDeviceToHost, stream()),
          "copy from the device");
    check(cudaStreamSynchronize(stream()), "copy from the device");
  }

  std::unique_ptr<Pipeline> load(const std::string& family, const std::string& name) override {
    const InContext scope(context());
    auto library = libraries_.find(family);
    if (library == libraries_.end()) {
      cudaLibrary_t loaded = nullptr;
      check(cudaLibraryLoadData(&loaded, find_embedded(kCudaShaders, family)->data, nullptr,
                                nullptr, 0, nullptr, nullptr, 0),
            "load shaders");
      Owned<cudaLibrary_t> owned(loaded, {context_, cudaLibraryUnload});
      library = libraries_.emplace(family, std::move(owned)).first;
    }
    auto pipeline = std::make_unique<CudaPipeline>();
    check(cudaLibraryGetKernel(&pipeline->kernel, library->second.get(), name.c_str()),
          "find a kernel");
    std::size_t slots_and_one = 0;  // See KERNEL_HEAD.
    check(cudaLibraryGetGlobal(nullptr, &slots_and_one, library->second.get(),
                               (name + "_slots").c_str()),
          "find a kernel");
    pipeline->shared_bytes = (slots_and_one - 1) * 16;
    const std::size_t most = std::max(pipeline->shared_bytes, bytes_that_admit(1));
    check(cudaKernelSetAttributeForDevice(
              pipeline->kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(most), index_),
          "reserve shared memory");
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, pipeline->kernel), "load a kernel");
    pipeline->max_threads = attributes.maxThreadsPerBlock;
    // Only code built for 9.0 or later waits for its predecessor by itself, whatever the GPU.
    pipeline->awaits_inputs = attributes.ptxVersion >= 90;
    return pipeline;
  }

  std::shared_ptr<CommandBuffer> dispatch(const Dispatch& dispatch) override {
    const InContext scope(context());
    if (!open_) open_ = std::make_shared<CudaCommands>(context_);
    launch(dispatch, recording_ ? recorder() : stream());
    return joined(1);
  }

  std::shared_ptr<CommandBuffer> replay(const std::vector<Dispatch>& dispatches,
                                        std::shared_ptr<void>& kept) override {
    const InContext scope(context());
    if (!kept) {
      kept = record([&](Recording& recording) {
        for (const Dispatch& dispatch : dispatches) {
          launch(dispatch, recorder());
          cudaStreamCaptureStatus status;
          const cudaGraphNode_t* last = nullptr;
          check(cudaStreamGetCaptureInfo(recorder(), &status, nullptr, nullptr, &last), "record");
          recording.nodes.emplace_back(*last, KernelArguments(dispatch).addresses);
        }
      });
    }
    auto& [graph, runnable, nodes] = *static_cast<Recording*>(kept.get());
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const Dispatch& dispatch = dispatches[i];
      KernelArguments arguments(dispatch);
      if (arguments.addresses == nodes[i].second) continue;
      const CudaPipeline& pipeline = pipeline_of(dispatch);
      const cudaKernelNodeParams params = {pipeline.kernel,        dim3(dispatch.groups),
                                           dim3(dispatch.threads), unsigned(shared_bytes(dispatch)),
                                           arguments.pointers,     nullptr};
      check(cudaGraphExecKernelNodeSetParams(runnable.get(), nodes[i].first, &params),
            "change a recorded launch");
      nodes[i].second = arguments.addresses;
    }
    if (!open_) open_ = std::make_shared<CudaCommands>(context_);
    check(cudaGraphLaunch(runnable.get(), stream()), "launch recorded work");
    return joined(int(nodes.size()));
  }

  void flush() override {
    if (recording_) return;
    open_dispatches_ = 0;
    if (const auto commands = std::exchange(open_, nullptr)) commands->submit(stream_.get());
  }

  // The work is recorded as a graph and then run, so that the CPU's pace is not part of its time.
  double time(const std::function<void()>& enqueue) override {
    const InContext scope(context());
    const auto start = make_event(context_, cudaEventDefault);
    const auto end = make_event(context_, cudaEventDefault);
    const auto mark = [&](const Owned<cudaEvent_t>& event) {
      check(cudaEventRecordWithFlags(event.get(), recorder(), cudaEventRecordExternal),
            "time work");
    };
    const cudaStream_t queue = stream();
    std::exception_ptr failure;
    cudaError_t result = cudaErrorUnknown;
    // What was queued before a failure still runs.
    const std::shared_ptr<void> finish(nullptr, [&](void*) {
      if (const auto commands = std::exchange(open_, nullptr)) commands->finish(result);
    });
    const auto recording = record([&](Recording&) {
      recording_ = true;
      try {
        mark(start);
        enqueue();
        mark(end);
      } catch (...) {
        failure = std::current_exception();
      }
      recording_ = false;
    });
    result = cudaGraphUpload(recording->runnable.get(), queue);
    if (result == cudaSuccess) result = cudaGraphLaunch(recording->runnable.get(), queue);
    if (result == cudaSuccess) result = cudaStreamSynchronize(queue);
    if (failure) std::rethrow_exception(failure);
    check(result, "run timed work");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "read the clock");
    return milliseconds * 1e-3;
  }

 private:
  // Made at first use, since a context costs time and memory on a device that is only listed.
  CUcontext context() {
    if (!context_) context_ = retain_primary_context(index_);
    return context_;
  }

  // Ordered with the default stream, on which other libraries hand over their tensors.
  cudaStream_t stream() {
    if (!stream_) stream_ = make_stream(context_, cudaStreamDefault);
    return stream_.get();
  }

  // Not so ordered, because the default stream is unusable while a blocking stream records.
  cudaStream_t recorder() {
    if (!recorder_) recorder_ = make_stream(context_, cudaStreamNonBlocking);
    return recorder_.get();
  }

  static cudaPointerAttributes attributes_of(const void* address) {
    cudaPointerAttributes attributes;
    check(cudaPointerGetAttributes(&attributes, address), "look up an address");
    return attributes;
  }

  // So much shared memory for each threadgroup that a core holds no more than `groups`.
  std::size_t bytes_that_admit(int groups) const {
    constexpr std::size_t kMargin = 256;
    return properties_.sharedMemPerMultiprocessor / (groups + 1) + kMargin -
           properties_.reservedSharedMemPerBlock;
  }

  // Starting a kernel before its predecessor ends saves a microsecond, but its threadgroups would
  // pile up on whichever cores have room first. Memory that they never use keeps each to its share.
  std::size_t shared_bytes(const Dispatch& dispatch) {
    constexpr int kEvenAnyway = 16;
    const CudaPipeline& pipeline = pipeline_of(dispatch);
    const auto share = ceil_div<std::int64_t>(dispatch.groups, properties_.multiProcessorCount);
    if (!pipeline.awaits_inputs || share >= kEvenAnyway) return pipeline.shared_bytes;
    int& resident = resident_groups_[{pipeline.kernel, dispatch.threads}];
    if (resident == 0) {
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, pipeline.kernel,
                                                          dispatch.threads, pipeline.shared_bytes),
            "look up a kernel's occupancy");
    }
    // What it takes, the first-level cache loses.
    if (resident <= share) return pipeline.shared_bytes;
    return std::max(pipeline.shared_bytes, bytes_that_admit(int(share)));
  }

  void launch(const Dispatch& dispatch, cudaStream_t target) {
    cudaLaunchAttribute overlap = {};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const CudaPipeline& pipeline = pipeline_of(dispatch);
    const cudaLaunchConfig_t config = {
        dim3(dispatch.groups), dim3(dispatch.threads), shared_bytes(dispatch), target, &overlap,
        pipeline.awaits_inputs};
    check(cudaLaunchKernelExC(&config, pipeline.kernel, KernelArguments(dispatch).pointers),
          "launch a kernel");
  }

  // The open command buffer, which has just got `count` more dispatches.
  std::shared_ptr<CommandBuffer> joined(int count) {
    const auto commands = open_;
    if ((open_dispatches_ += count) >= kMostDispatches) flush();
    return commands;
  }

  // Of what `fill` sends to recorder().
  std::shared_ptr<Recording> record(const std::function<void(Recording&)>& fill) {
    auto recording = std::make_shared<Recording>();
    const auto end = [&] {
      cudaGraph_t graph = nullptr;
      const cudaError_t result = cudaStreamEndCapture(recorder(), &graph);
      recording->graph = {graph, {context_, cudaGraphDestroy}};
      return result;
    };
    check(cudaStreamBeginCapture(recorder(), cudaStreamCaptureModeRelaxed), "start recording");
    try {
      fill(*recording);
    } catch (...) {
      end();
      throw;
    }
    check(end(), "record work");
    cudaGraphExec_t runnable = nullptr;
    check(cudaGraphInstantiate(&runnable, recording->graph.get()), "prepare recorded work");
    recording->runnable = {runnable, {context_, cudaGraphExecDestroy}};
    return recording;
  }

  const int index_;
  const cudaDeviceProp properties_;
  CUcontext context_ = nullptr;
  Owned<cudaStream_t> stream_, recorder_;
  std::map<std::string, Owned<cudaLibrary_t>> libraries_;
  std::map<std::pair<cudaKernel_t, unsigned>, int> resident_groups_;  // By kernel and threads.
  std::shared_ptr<CudaCommands> open_;
  int open_dispatches_ = 0;
  bool recording_ = false;
};

}  // namespace

Drivers open_cuda() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "list devices");
  // A card that is too old keeps its place, since names and DLPack use CUDA's own numbering.
  Drivers drivers(count);
  int too_old = 0;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties;
    check(cudaGetDeviceProperties(&properties, index), "describe a device");
    if (properties.major * 10 + properties.minor >= MTLCONV_CUDA_OLDEST) {
      drivers[index] = std::make_unique<CudaDriver>(index, properties);
    } else if (++too_old == count) {
      throw DeviceError(join(properties.name, " is older than compute capability ",
                             MTLCONV_CUDA_OLDEST / 10, '.', MTLCONV_CUDA_OLDEST % 10,
                             ", which this build needs"));
    }
  }
  return drivers;
}

}  // namespace mtlconv::gpu
