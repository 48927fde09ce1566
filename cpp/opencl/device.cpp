#include "opencl/device.h"

#include <algorithm>
#include <thread>

#include "base/report.h"

namespace mtlconv::gpu {
extern const EmbeddedFile kOpenClSpirv[];
extern const EmbeddedFile kOpenClPtx[];  // Empty unless the build asked for it.
}  // namespace mtlconv::gpu

namespace mtlconv::opencl {
namespace {

using detail::join;

constexpr cl_uint kNvidiaVendor = 0x10de;
constexpr char kDescribe[] = "describe a device";

template <typename Value>
Value property(cl_device_id id, cl_device_info name) {
  return query<Value>(kDescribe, cl().GetDeviceInfo, id, name);
}

std::string text_property(cl_device_id id, cl_device_info name) {
  return query_list<char>(kDescribe, cl().GetDeviceInfo, id, name).data();
}

bool has_extension(cl_device_id id, const std::string& name) {
  return join(' ', text_property(id, CL_DEVICE_EXTENSIONS), ' ').find(join(' ', name, ' ')) !=
         std::string::npos;
}

// SPIR-V came as an extension, became part of OpenCL 2.1, and is optional again in 3.0.
decltype(&clCreateProgramWithIL) spirv_function(cl_device_id id) {
  const bool is_core = text_property(id, CL_DEVICE_VERSION) >= "OpenCL 2.1";
  if (!is_core && !has_extension(id, "cl_khr_il_program")) return nullptr;
  if (text_property(id, CL_DEVICE_IL_VERSION).find("SPIR-V") == std::string::npos) return nullptr;
  if (is_core) return cl().CreateProgramWithIL;
  return reinterpret_cast<decltype(&clCreateProgramWithIL)>(
      cl().GetExtensionFunctionAddressForPlatform(property<cl_platform_id>(id, CL_DEVICE_PLATFORM),
                                                  "clCreateProgramWithILKHR"));
}

gpu::Limits limits_of(cl_device_id id) {
  gpu::Limits limits;
  limits.has_half_arithmetic = limits.copies_slots = false;
  limits.is_cpu = property<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
  const int units = int(property<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS));
  // Other makers' compute units are not the cores that the planner's constants describe.
  if (property<cl_uint>(id, CL_DEVICE_VENDOR_ID) == kNvidiaVendor) {
    limits.architecture = gpu::Architecture::nvidia;
    limits.cores = units;
  } else {
    limits.needs_calibration = true;
    // llvmpipe claims 8 units on any machine.
    const int cpus = std::min(units, int(std::thread::hardware_concurrency()));
    limits.fewest_groups = std::max(limits.is_cpu ? cpus : 2 * units, 1);
  }
  const auto extents =
      query_list<std::size_t>(kDescribe, cl().GetDeviceInfo, id, CL_DEVICE_MAX_WORK_ITEM_SIZES);
  limits.max_threads =
      int(std::min(extents[0], property<std::size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE)));
  limits.threadgroup_bytes = property<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE);
  limits.max_buffer_bytes = property<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE) / 16 * 16;
  limits.total_bytes = property<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE);
  return limits;
}

// Throws DeviceError if the device cannot be used.
Device describe(cl_device_id id) {
  const std::string model = text_property(id, CL_DEVICE_NAME);
  Device device = {id, limits_of(id), {}, spirv_function(id)};
  if (!device.create_from_spirv) {
    // Only NVIDIA's own driver has this extension.
    if (!has_extension(id, "cl_nv_compiler_options")) {
      throw DeviceError(join("the driver of ", model, " takes no SPIR-V"));
    }
    if (!gpu::kOpenClPtx[0].name) {
      throw DeviceError(join("the driver of ", model,
                             " takes no SPIR-V: build with MTLCONV_OPENCL_PTX, or use CUDA"));
    }
  }
  if (property<cl_uint>(id, CL_DEVICE_ADDRESS_BITS) != 64) {
    throw DeviceError(join(model, " lacks the 64-bit addresses that the shaders are built for"));
  }
  device.info = {
      {"model", model},
      {"type", device.limits.is_cpu ? "CPU" : "GPU or accelerator"},
      {"version", text_property(id, CL_DEVICE_VERSION)},
      {"driver", text_property(id, CL_DRIVER_VERSION)},
      {"shaders", join("compiled by clang to ", device.create_from_spirv ? "SPIR-V" : "PTX")}};
  return device;
}

// Calls clGetPlatformIDs or clGetDeviceIDs, for which finding nothing is the error `none`.
template <typename Id, typename Function, typename... Arguments>
std::vector<Id> list_ids(const char* action, cl_int none, Function function,
                         Arguments... arguments) {
  cl_uint count = 0;
  const cl_int code = function(arguments..., 0, nullptr, &count);
  if (code == none) return {};
  check(code, action);
  std::vector<Id> ids(count);
  if (count > 0) check(function(arguments..., count, ids.data(), nullptr), action);
  return ids;
}

}  // namespace

std::vector<Device> usable_devices() {
  const auto platforms =
      list_ids<cl_platform_id>("list drivers", CL_PLATFORM_NOT_FOUND_KHR, cl().GetPlatformIDs);
  if (platforms.empty()) throw DeviceError("the OpenCL loader found no driver");

  // One broken driver or unfit device must not hide the others.
  std::string reasons;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      reasons += join(reasons.empty() ? "" : "; ", error.what());
    }
  };
  std::vector<Device> devices;
  for (const cl_platform_id platform : platforms) {
    attempt([&] {
      for (const cl_device_id id :
           list_ids<cl_device_id>("list devices", CL_DEVICE_NOT_FOUND, cl().GetDeviceIDs, platform,
                                  CL_DEVICE_TYPE_ALL)) {
        attempt([&] { devices.push_back(describe(id)); });
      }
    });
  }
  if (devices.empty() && !reasons.empty()) throw DeviceError(reasons);
  std::stable_partition(devices.begin(), devices.end(),
                        [](const Device& device) { return !device.limits.is_cpu; });
  return devices;
}

Program build_family(const Device& device, cl_context context, const std::string& family) {
  Program program;
  if (device.create_from_spirv) {
    const gpu::EmbeddedFile& spirv = *gpu::find_embedded(gpu::kOpenClSpirv, family);
    program =
        create<Program>("load SPIR-V", device.create_from_spirv, context, spirv.data, spirv.size);
  } else {
    const gpu::EmbeddedFile& ptx = *gpu::find_embedded(gpu::kOpenClPtx, family);
    const auto* text = reinterpret_cast<const unsigned char*>(ptx.data);
    const std::size_t bytes = ptx.size + 1;
    program = create<Program>("load PTX", cl().CreateProgramWithBinary, context, 1, &device.id,
                              &bytes, &text, nullptr);
  }
  const cl_int code = cl().BuildProgram(program.get(), 1, &device.id, "", nullptr, nullptr);
  if (code == CL_SUCCESS) return program;
  if (code == CL_OUT_OF_HOST_MEMORY) check(code, "build shaders");
  const auto log = query_list<char>("read a build's log", cl().GetProgramBuildInfo, program.get(),
                                    device.id, CL_PROGRAM_BUILD_LOG);
  throw DeviceError(
      join("OpenCL failed to build ", family, ": ", error_name(code), '\n', log.data()));
}

}  // namespace mtlconv::opencl
