// The CUDA driver on a machine with several cards. This file takes the place of CUDA's runtime,
// and keeps its rules on contexts and on recording. It runs no kernels.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <map>
#include <set>
#include <thread>

#include "checks.h"
#include "gpu/driver.h"

struct CUctx_st {
  int capability;
  bool active = false;
};
struct CUstream_st {
  bool blocking, recording = false;
};

namespace {

using namespace mtlconv;
using namespace mtlconv::test;

CUctx_st cards[] = {{75}, {90}, {61}, {120}};
constexpr int kCoreBytes = 228 * 1024, kReservedBytes = 1024, kResidentGroups = 8;
int card_count = 4;
int ptx_version = 90;
thread_local CUcontext pushed[8];
thread_local int depth = 0;
int recorded_launches = 0, early_launches = 0, changed_launches = 0, replays = 0;
std::size_t shared_bytes = 0;  // Of the last launch.

// With no context current, the runtime makes one on device 0.
cudaError_t in_context() {
  (depth ? pushed[depth - 1] : &cards[0])->active = true;
  return cudaSuccess;
}

template <typename Handle>
cudaError_t make(Handle* handle) {
  *handle = reinterpret_cast<Handle>(16);
  return in_context();
}

cudaError_t run_on(cudaStream_t stream) {
  require(stream->blocking != stream->recording, "work is not ordered with the default stream");
  return in_context();
}

}  // namespace

CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return pushed[depth++] = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { return *context = pushed[--depth], CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  (*context = &cards[device])->active = true;
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
#define ENTRY(function) {#function, reinterpret_cast<void*>(function)}
  const std::map<std::string, void*> entries = {ENTRY(cuDeviceGet), ENTRY(cuDevicePrimaryCtxRetain),
                                                ENTRY(cuCtxPushCurrent), ENTRY(cuCtxPopCurrent)};
  return *address = entries.at(name), cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return *version = 12080, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = card_count, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  *properties = {};
  std::snprintf(properties->name, sizeof(properties->name), "card %d", index);
  properties->major = cards[index].capability / 10;
  properties->minor = cards[index].capability % 10;
  properties->multiProcessorCount = 1;
  properties->sharedMemPerMultiprocessor = kCoreBytes;
  properties->reservedSharedMemPerBlock = kReservedBytes;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return *stream = new CUstream_st{flags != cudaStreamNonBlocking}, in_context();
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, in_context(); }
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  require(!stream->blocking, "recording a blocking stream makes the default stream unusable");
  return stream->recording = true, in_context();
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return stream->recording = false, make(graph);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  recorded_launches += config->stream->recording;
  early_launches += config->numAttrs;
  shared_bytes = config->dynamicSmemBytes;
  return run_on(config->stream);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* groups, const void*, int, size_t) {
  return *groups = kResidentGroups, in_context();
}
#if CUDART_VERSION >= 13000
#define EDGES const cudaGraphEdgeData**,
#else
#define EDGES
#endif
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus*,
                                     unsigned long long*, cudaGraph_t*,
                                     const cudaGraphNode_t** last, EDGES size_t*) {
  static const cudaGraphNode_t node = nullptr;
  return *last = &node, run_on(stream);
}
cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t, cudaGraphNode_t,
                                             const cudaKernelNodeParams*) {
  return ++changed_launches, in_context();
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  return attributes->ptxVersion = ptx_version, in_context();
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return *attributes = {}, in_context();
}

// clang-format off
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t) { return ""; }
const char* cudaGetErrorString(cudaError_t) { return ""; }
cudaError_t cudaMalloc(void** address, size_t) { return make(address); }
cudaError_t cudaFree(void*) { return in_context(); }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t s) { return run_on(s); }
cudaError_t cudaStreamSynchronize(cudaStream_t s) { return run_on(s); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return make(event); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t s) { return run_on(s); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t, cudaStream_t s, unsigned) { return run_on(s); }
cudaError_t cudaEventQuery(cudaEvent_t) { return in_context(), cudaErrorNotReady; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return in_context(); }
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) { return in_context(); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return in_context(); }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* g, cudaGraph_t, unsigned long long) { return make(g); }
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t s) { return run_on(s); }
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t s) { return ++replays, run_on(s); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return in_context(); }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return in_context(); }
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void*, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) { return make(library); }
cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t, const char*) { return make(kernel); }
cudaError_t cudaLibraryGetGlobal(void**, size_t* bytes, cudaLibrary_t, const char*) { return *bytes = 1, in_context(); }
cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t, cudaFuncAttribute, int, int) { return in_context(); }
cudaError_t cudaLibraryUnload(cudaLibrary_t) { return in_context(); }
// clang-format on

namespace {

std::set<int> active_cards() {
  std::set<int> active;
  for (int index = 0; index < card_count; ++index) {
    if (cards[index].active) active.insert(index);
  }
  return active;
}

void old_cards_keep_their_numbers_and_hide_no_others() {
  const std::vector<std::string> names = devices();
  require(names.at(0) == "cuda:1" && names.at(1) == "cuda:3", "cards are named ", names[0]);
  require(Device().name() == "cuda:1", "the default is ", Device().name());
  require(Device("cuda:3").info()[0].second == "card 3", "cuda:3 is another card");
  for (const char* old : {"cuda", "cuda:2"}) {
    require_error<DeviceError>("too old", [&] { Device{old}; });
  }
  require(active_cards().empty(), "listing the cards made a context");

  const int all = std::exchange(card_count, 1);
  require_error<DeviceError>("card 0 is older than compute capability 9.0", gpu::open_cuda);
  card_count = all;
}

void use(std::unique_ptr<gpu::Driver> driver) {
  auto memory = driver->allocate(16);
  char bytes[16] = {};
  driver->upload(bytes, {memory.get()}, 16);
  const auto awaiting = driver->load("finish", "");
  ptx_version = 80;
  const auto plain = driver->load("finish", "");
  const auto launch = [&](const auto& pipeline, unsigned groups = 1) {
    gpu::Dispatch dispatch;
    dispatch.groups = groups;
    dispatch.pipeline = pipeline.get();
    return driver->dispatch(dispatch);
  };

  launch(plain);
  require(early_launches == 0, "a kernel that does not wait for its inputs started early");
  auto commands = launch(awaiting);
  require(early_launches == 1, "a kernel that waits for its inputs did not start early");
  for (int groups = 1; groups < kResidentGroups; ++groups) {
    launch(awaiting, groups);
    const int room = int(kCoreBytes / (shared_bytes + kReservedBytes));
    require(room == groups, "a core has room for ", room, " threadgroups of ", groups);
  }
  for (const auto& [pipeline, groups] : {std::pair(&awaiting, kResidentGroups), {&plain, 1}}) {
    launch(*pipeline, groups);
    require(shared_bytes == 0, "a kernel that cannot pile up takes memory from the cache");
  }
  driver->flush();
  std::thread([&] { commands->state(), commands->wait(); }).join();

  driver->time([&] { launch(plain); });
  launch(plain);
  require(recorded_launches == 1, recorded_launches, " launches were recorded");

  std::vector<gpu::Dispatch> three(3, {plain.get(), {{{memory.get()}}}, 1});
  std::shared_ptr<void> recording;
  for (const std::size_t offset : {0, 0, 8, 8}) {
    three[2].buffers[0].offset = offset;
    driver->replay(three, recording);
  }
  require(recorded_launches == 4 && replays == 5, "replays are not recorded once");
  require(changed_launches == 1, changed_launches, " launches were changed, but one had moved");
  driver->download({memory.get()}, bytes, 16);
  driver.reset();
  std::thread([&] { memory.reset(), commands.reset(), recording.reset(); }).join();
}

}  // namespace

int main() {
  old_cards_keep_their_numbers_and_hide_no_others();
  use(std::move(gpu::open_cuda().at(3)));
  require(active_cards() == std::set{3}, "a card that was not used has a context");
  require(depth == 0, "the thread's context was not put back");
}
