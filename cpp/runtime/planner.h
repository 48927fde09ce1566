// From any op to a program: ranks the ways to run it, takes the first that works, and compiles it.
#pragma once

#include "runtime/backend.h"

namespace mtlconv::detail {

// Every kernel that could have run was found to be unusable.
class NoUsableKernel : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

// Every way to run `op`, the most promising first. It does not touch the device.
Choices rank(const Backend& backend, const Operation& op);

// The first of `choices` without an obstacle(). Throws NoUsableKernel in the name of `caller`, or,
// if the user `forced` them, DeviceError.
Choice first_usable(Backend& backend, const Encoder& encoder, const Operation& op,
                    const Choices& choices, const char* caller, bool forced = false);

// The op as the chosen kernel sees it.
std::unique_ptr<Operation> as_seen(const Operation& op, const Choice& choice);

// The kernel's program, at the slices of `op`, or between copies of them.
Program compile(Backend& backend, Encoder& encoder, const Operation& op, const Choice& choice,
                const std::shared_ptr<const Packed>& packed);

// All of the above.
Program plan(Backend& backend, Encoder& encoder, const Operation& op, const char* caller,
             const Constants& constants = {});

}  // namespace mtlconv::detail
