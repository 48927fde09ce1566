// The class behind mtlconv.Model.
#pragma once

#include "argument.h"

namespace mtlconv::python {

void bind_model(py::module_& module);

}  // namespace mtlconv::python
