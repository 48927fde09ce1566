// From an op as a graph holds it to those that kernels take.
#pragma once

#include "runtime/program.h"

namespace mtlconv::detail {

// Joins the programs that `plan` makes for a concatenation's copies, for the parts of an op that is
// past kElementLimit, or else for the op itself.
Program lower(const Operation& op, const std::function<Program(const Operation&)>& plan);

}  // namespace mtlconv::detail
