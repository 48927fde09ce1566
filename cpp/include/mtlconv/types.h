// Element types, shapes and arrays in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

// A library that links the static one does not export it, so two such copies stay apart.
#ifdef MTLCONV_STATIC
#define MTLCONV_API
#else
#define MTLCONV_API __attribute__((visibility("default")))
#endif

namespace mtlconv {

/// How data and weights are stored. Bias, products and sums are float32, but see Precision.
/// uint8 is only for the arrays that a Model takes.
enum class DType { float32, float16, uint8 };

namespace detail {
struct Type {
  const char *name, *suffix;  // The second ends a shader's entry point.
  std::size_t bytes;
  float tolerance;  // Of a sum, as a share of the largest one.
};
inline constexpr Type kTypes[] = {
    {"float32", "_f32", 4, 2e-4f}, {"float16", "_f16", 2, 4e-3f}, {"uint8", "_u8", 1, 0}};
constexpr const Type& type_of(DType dtype) { return kTypes[int(dtype)]; }
}  // namespace detail

constexpr std::size_t size_of(DType dtype) { return detail::type_of(dtype).bytes; }
constexpr const char* name_of(DType dtype) { return detail::type_of(dtype).name; }

using Shape = std::vector<std::int64_t>;

/// A dense, row-major array in host memory, aligned to its element type. It is not owned.
struct ArrayView {
  const void* data = nullptr;
  Shape shape;
  DType dtype = DType::float32;
};

/// The same, for a result.
struct MutableArrayView {
  void* data = nullptr;
  Shape shape;
  DType dtype = DType::float32;
};

/// A finished result in host memory. On Metal it is the GPU's own buffer, not a copy.
struct HostArray {
  /// For the next layer. Valid while `data` lives.
  ArrayView view() const { return {data.get(), shape, dtype}; }

  std::shared_ptr<void> data;
  Shape shape;
  DType dtype = DType::float32;
};

/// A device is missing, or a kernel or queued work failed on it.
class __attribute__((visibility("default"))) DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {
class Backend;
class Buffer;
class LayerState;
class ModelState;
class StreamState;
struct Access;
struct Symbol;
}  // namespace detail

}  // namespace mtlconv
