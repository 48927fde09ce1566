// Errors, contexts and ownership for the CUDA driver.
//
// The runtime works in the thread's current context, and if there is none, almost any call makes
// one on device 0. So does restoring "device 0" with cudaSetDevice. Every call is therefore made
// inside an InContext, which leaves the thread as other libraries had it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>

#include "base/report.h"

namespace mtlconv::gpu::cuda {

inline void check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw DeviceError(detail::join("CUDA failed to ", action, ": ", cudaGetErrorName(error), " (",
                                 cudaGetErrorString(error), ")"));
}

// The two APIs number their errors alike.
inline void check(CUresult error, const char* action) { check(cudaError_t(error), action); }

// Looked up and not linked, so that the library loads where there is no driver.
class DriverApi {
 public:
  static const DriverApi& get() {
    static const DriverApi api;
    return api;
  }

  decltype(&cuDeviceGet) device;
  decltype(&cuDevicePrimaryCtxRetain) retain;
  decltype(&cuCtxPushCurrent) push;
  decltype(&cuCtxPopCurrent) pop;

 private:
  DriverApi() {
    find(device, "cuDeviceGet");
    find(retain, "cuDevicePrimaryCtxRetain");
    find(push, "cuCtxPushCurrent");
    find(pop, "cuCtxPopCurrent");
  }

  template <typename Function>
  static void find(Function& function, const char* name) {
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault),
          "find its driver's functions");
    function = reinterpret_cast<Function>(address);
  }
};

// The context that other libraries use too. It is never released: memory may outlive its Driver.
inline CUcontext retain_primary_context(int ordinal) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(DriverApi::get().device(&device, ordinal), "find a device");
  check(DriverApi::get().retain(&context, device), "open a device");
  return context;
}

class InContext {
 public:
  // Pushing fails only once the driver has shut down, and then so does every other call.
  explicit InContext(CUcontext context) : pushed_(DriverApi::get().push(context) == CUDA_SUCCESS) {}
  InContext(const InContext&) = delete;
  ~InContext() {
    CUcontext popped;
    if (pushed_) DriverApi::get().pop(&popped);
  }

 private:
  const bool pushed_;
};

template <typename Handle>
struct Destroy {
  void operator()(Handle handle) const {
    const InContext scope(context);
    destroy(handle);
  }
  CUcontext context;
  cudaError_t (*destroy)(Handle);
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle>>;

}  // namespace mtlconv::gpu::cuda
