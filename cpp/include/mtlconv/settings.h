// The settings that hold for the whole process.
#pragma once

#include <mtlconv/types.h>

#include <string>

namespace mtlconv {

/// Sizes the CPU back end. The default is OMP_NUM_THREADS, else the number of cores that the
/// process may use, within a container's quota and without a Mac's efficiency cores.
MTLCONV_API void set_num_threads(int count);
MTLCONV_API int get_num_threads();

/// Receives warnings, such as a kernel being dropped, on the thread of the call that caused them.
/// The default prints to standard error.
MTLCONV_API void set_warning_handler(void (*handler)(const std::string& message));

/// `check` is called several times a second during long work, on the calling thread. It abandons
/// the call by throwing.
MTLCONV_API void set_interrupt_check(void (*check)());

}  // namespace mtlconv
