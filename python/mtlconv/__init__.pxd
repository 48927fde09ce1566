# distutils: language = c++
"""For `cimport mtlconv`: calls a layer that Python made, without Python or its lock.

These are the classes of <mtlconv/mtlconv.h>, which documents them.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t
from libcpp.string cimport string
from libcpp.vector cimport vector

cdef extern from *:
    """
    #include <mtlconv/mtlconv.h>

    // Sets the Python exception that the package would for the C++ one being handled.
    static inline void mtlconv_raise() {
      try {
        throw;
      } catch (const mtlconv::DeviceError& error) {
        PyObject* package = PyImport_ImportModule("mtlconv");
        PyObject* type = package ? PyObject_GetAttrString(package, "DeviceError") : nullptr;
        if (type) PyErr_SetString(type, error.what());
        Py_XDECREF(type);
        Py_XDECREF(package);
      } catch (const std::invalid_argument& error) {
        PyErr_SetString(PyExc_ValueError, error.what());
      } catch (const std::bad_alloc& error) {
        PyErr_SetString(PyExc_MemoryError, error.what());
      } catch (const std::exception& error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
      }
    }
    """
    void mtlconv_raise()

cdef extern from "<mtlconv/mtlconv.h>" namespace "mtlconv" nogil:
    ctypedef vector[int64_t] Shape

    cdef enum class DType:
        float32
        float16
        uint8

    cdef cppclass ArrayView:
        const void* data
        Shape shape
        DType dtype

    cdef cppclass MutableArrayView:
        void* data
        Shape shape
        DType dtype

    cdef cppclass Device:
        const string& name() const
        void synchronize() except +mtlconv_raise

    cdef cppclass Tensor:
        const Shape& shape() const
        DType dtype() const
        const Device& device() const
        size_t byte_size() const
        void copy_to(void* destination) except +mtlconv_raise

    cdef cppclass Layer:
        void run(const ArrayView& x, const MutableArrayView& out) except +mtlconv_raise
        void run(const ArrayView& x, const MutableArrayView& out,
                 const ArrayView* residual) except +mtlconv_raise
        void run(const Tensor& x, Tensor& out) except +mtlconv_raise
        void run(const Tensor& x, Tensor& out, const Tensor* residual) except +mtlconv_raise
        Shape output_shape(const Shape& input) except +mtlconv_raise


cdef inline void* _unwrap(object value, const char* name) except NULL:
    from mtlconv import _core
    return PyCapsule_GetPointer(_core.unwrap(value, name), name)


# Each gives the C++ object inside a Python one, and is valid for as long as that lives.
# Do not call a layer's __init__ or __setstate__ while another thread runs it this way.

cdef inline Layer* as_layer(object layer) except NULL:
    return <Layer*>_unwrap(layer, "mtlconv.Layer")


cdef inline Tensor* as_tensor(object tensor) except NULL:
    return <Tensor*>_unwrap(tensor, "mtlconv.Tensor")
