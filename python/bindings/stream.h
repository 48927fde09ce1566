// The Stream class.
#pragma once

#include "gil.h"

namespace mtlconv::python {

void bind_stream(py::module_& module);

}  // namespace mtlconv::python
