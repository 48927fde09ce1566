// pybind11 would hand out raw memory for an object whose __init__ has failed or has not run, such
// as the `self` that a debugger shows in a traceback. These casters raise TypeError instead.
#pragma once

#include <mtlconv/layer.h>
#include <mtlconv/model.h>
#include <pybind11/pybind11.h>

namespace pybind11::detail {

template <typename Held>
struct initialized_caster : type_caster_base<Held> {
  bool load(handle object, bool convert) {
    if (PyObject_TypeCheck(object.ptr(), this->typeinfo->type) &&
        !reinterpret_cast<instance*>(object.ptr())
             ->get_value_and_holder(this->typeinfo)
             .holder_constructed()) {
      throw type_error(std::string("this ") + Py_TYPE(object.ptr())->tp_name +
                       " is unusable, as its __init__ has not finished");
    }
    return type_caster_base<Held>::load(object, convert);
  }
};

template <>
struct type_caster<mtlconv::Layer> : initialized_caster<mtlconv::Layer> {};
template <>
struct type_caster<mtlconv::Model> : initialized_caster<mtlconv::Model> {};
template <>
struct type_caster<mtlconv::Tensor> : initialized_caster<mtlconv::Tensor> {};

}  // namespace pybind11::detail
