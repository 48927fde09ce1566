// The choice of a device when the caller names none.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

// The value of MTLCONV_DEVICE, or null if it is unset or empty.
const char* device_from_environment();

inline Device cpu_device() { return Access::device(cpu::backend()); }

}  // namespace mtlconv::detail
