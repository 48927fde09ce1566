// The functions behind mtlconv.ops.
#pragma once

#include "argument.h"

namespace mtlconv::python {

void bind_ops(py::module_& module);

}  // namespace mtlconv::python
