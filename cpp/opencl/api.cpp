#include "opencl/api.h"

#include <dlfcn.h>

#include "base/report.h"

namespace mtlconv::opencl {
namespace {

using detail::join;

#define NAMED(name) {CL_##name, "CL_" #name}
// clang-format off
constexpr std::pair<cl_int, const char*> kErrors[] = {
    NAMED(DEVICE_NOT_FOUND), NAMED(DEVICE_NOT_AVAILABLE), NAMED(COMPILER_NOT_AVAILABLE),
    NAMED(MEM_OBJECT_ALLOCATION_FAILURE), NAMED(OUT_OF_RESOURCES), NAMED(OUT_OF_HOST_MEMORY),
    NAMED(PROFILING_INFO_NOT_AVAILABLE), NAMED(MEM_COPY_OVERLAP), NAMED(IMAGE_FORMAT_MISMATCH),
    NAMED(IMAGE_FORMAT_NOT_SUPPORTED), NAMED(BUILD_PROGRAM_FAILURE), NAMED(MAP_FAILURE),
    NAMED(MISALIGNED_SUB_BUFFER_OFFSET), NAMED(EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
    NAMED(COMPILE_PROGRAM_FAILURE), NAMED(LINKER_NOT_AVAILABLE), NAMED(LINK_PROGRAM_FAILURE),
    NAMED(DEVICE_PARTITION_FAILED), NAMED(KERNEL_ARG_INFO_NOT_AVAILABLE), NAMED(INVALID_VALUE),
    NAMED(INVALID_DEVICE_TYPE), NAMED(INVALID_PLATFORM), NAMED(INVALID_DEVICE),
    NAMED(INVALID_CONTEXT), NAMED(INVALID_QUEUE_PROPERTIES), NAMED(INVALID_COMMAND_QUEUE),
    NAMED(INVALID_HOST_PTR), NAMED(INVALID_MEM_OBJECT), NAMED(INVALID_IMAGE_FORMAT_DESCRIPTOR),
    NAMED(INVALID_IMAGE_SIZE), NAMED(INVALID_SAMPLER), NAMED(INVALID_BINARY),
    NAMED(INVALID_BUILD_OPTIONS), NAMED(INVALID_PROGRAM), NAMED(INVALID_PROGRAM_EXECUTABLE),
    NAMED(INVALID_KERNEL_NAME), NAMED(INVALID_KERNEL_DEFINITION), NAMED(INVALID_KERNEL),
    NAMED(INVALID_ARG_INDEX), NAMED(INVALID_ARG_VALUE), NAMED(INVALID_ARG_SIZE),
    NAMED(INVALID_KERNEL_ARGS), NAMED(INVALID_WORK_DIMENSION), NAMED(INVALID_WORK_GROUP_SIZE),
    NAMED(INVALID_WORK_ITEM_SIZE), NAMED(INVALID_GLOBAL_OFFSET), NAMED(INVALID_EVENT_WAIT_LIST),
    NAMED(INVALID_EVENT), NAMED(INVALID_OPERATION), NAMED(INVALID_GL_OBJECT),
    NAMED(INVALID_BUFFER_SIZE), NAMED(INVALID_MIP_LEVEL), NAMED(INVALID_GLOBAL_WORK_SIZE),
    NAMED(INVALID_PROPERTY), NAMED(INVALID_IMAGE_DESCRIPTOR), NAMED(INVALID_COMPILER_OPTIONS),
    NAMED(INVALID_LINKER_OPTIONS), NAMED(INVALID_DEVICE_PARTITION_COUNT), NAMED(INVALID_PIPE_SIZE),
    NAMED(INVALID_DEVICE_QUEUE), NAMED(INVALID_SPEC_ID),
    NAMED(MAX_SIZE_RESTRICTION_EXCEEDED), NAMED(PLATFORM_NOT_FOUND_KHR),
};
// clang-format on

// Running out of memory in a call that does not say how much it wanted.
struct Exhausted : std::bad_alloc {
  explicit Exhausted(const std::string& text) : message(text) {}
  const char* what() const noexcept override { return message.what(); }
  std::runtime_error message;
};

void* find_function(void* loader, const char* name) {
  void* function = dlsym(loader, name);
  if (!function) throw DeviceError(join("the OpenCL loader is too old: it lacks ", name));
  return function;
}

Functions open_loader() {
  // Never closed: drivers keep threads.
  void* loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!loader) throw DeviceError(join("there is no OpenCL loader (", dlerror(), ")"));
#define FIND(name) reinterpret_cast<decltype(&cl##name)>(find_function(loader, "cl" #name)),
  return {MTLCONV_OPENCL_FUNCTIONS(FIND)};
}

}  // namespace

const Functions& cl() {
  static const Functions functions = open_loader();
  return functions;
}

std::string error_name(cl_int code) {
  for (const auto& [known, name] : kErrors) {
    if (code == known) return name;
  }
  return join("error ", code);
}

std::string failure(cl_int code, const char* action) {
  return join("OpenCL failed to ", action, ": ", error_name(code));
}

void check(cl_int code, const char* action) {
  if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY) {
    throw Exhausted(failure(code, action));
  }
  if (code != CL_SUCCESS) throw DeviceError(failure(code, action));
}

}  // namespace mtlconv::opencl
