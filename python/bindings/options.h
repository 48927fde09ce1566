// A layer's options, from Python values and back.
#pragma once

#include "array.h"

namespace mtlconv::python {

Op read_op(py::handle name);
Padding read_padding(const Argument& padding, int rank = 2);
PaddingMode read_padding_mode(const Argument& mode);
// PReLU's slopes are left in `slopes`.
Activation read_activation(const Argument& activation, std::optional<Array>& slopes);
Precision read_precision(const Argument& precision);
py::object from_precision(Precision precision);

// As the package passes them: by position, since keywords would cost more than a small convolution.
struct OptionValues {
  // stride, padding, dilation, multiplier or groups, padding_mode or output_padding
  const py::tuple& geometry;
  py::handle activation;
  // layout, weights_layout, dtype, device, precision
  const py::tuple& storage;
  py::handle kernel;
};

// PReLU's slopes are left in `slopes`, not yet copied.
Options read_options(Op op, const OptionValues& values, std::optional<Array>& slopes);

// The keyword arguments that give these options.
py::dict to_keywords(Op op, const Options& options);

}  // namespace mtlconv::python
