// Arithmetic on shapes that a caller gave, safe from overflow.
#pragma once

#include <mtlconv/attributes.h>

#include "base/report.h"

namespace mtlconv::detail {

// One image or weight tensor holds fewer elements than this.
constexpr std::int64_t kElementLimit = std::int64_t{1} << 31;
// A whole tensor holds fewer than this, which leaves room for the element size and for rounding up.
constexpr std::int64_t kCountable = std::int64_t{1} << 58;

template <typename Integer>
constexpr Integer ceil_div(Integer value, Integer divisor) {
  return value / divisor + (value % divisor > 0);
}

template <typename Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The number of elements, or the largest int64 if there are more. No size may be negative.
std::int64_t element_count(const Shape& shape);

// Where element `index` of an array of `shape` is in one that has 1 on some of those axes.
std::int64_t broadcast_index(std::int64_t index, const Shape& shape, const Shape& smaller);

// Refuses a shape that has a negative size, or whose bytes could not be counted.
void check_countable(const char* op, const char* argument, const Shape& shape);

inline void check_floating(const char* op, DType dtype) {
  if (dtype == DType::uint8) refuse(op, "uint8 is only for the arrays that a model takes");
}

// Refuses an array whose elements cannot be read where it says they are.
template <typename View>
void check_address(const char* op, const char* argument, const View& array,
                   bool takes_bytes = false) {
  if (!takes_bytes) check_floating(op, array.dtype);
  const auto address = reinterpret_cast<std::uintptr_t>(array.data);
  if ((address && address % size_of(array.dtype) == 0) || element_count(array.shape) == 0) return;
  refuse(op, argument, address ? " is not aligned to its element type" : " has a null address");
}

// An array seen as a batch of images. A signal is a single row, and only a volume has depth.
struct Images {
  std::int64_t batch, height, width, channels, depth = 1;

  std::int64_t pixels() const { return depth * height * width; }
  std::int64_t elements() const { return batch * pixels() * channels; }
};

constexpr const char* item_name(int axes) {
  return axes == 1 ? "signal" : axes == 2 ? "image" : "volume";
}
// As Python spells it, for so many spatial axes.
const char* name_of(Layout layout, int axes);

// Of a shape with so many spatial axes, which may lack its batch, and then its channels too.
// Refuses other ranks, an empty image, and one past the size limit.
Images as_images(const char* op, const char* argument, const Shape& shape, Layout layout,
                 int axes = 2);
// The same without a look at the sizes, which may be 0.
Images parse_images(const char* op, const char* argument, const Shape& shape, Layout layout,
                    int axes);

// The shape of `images` in the style of an input of `rank`.
Shape shape_of(const Images& images, std::size_t rank, Layout layout, int axes = 2);

}  // namespace mtlconv::detail
