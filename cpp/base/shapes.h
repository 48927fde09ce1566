// Arithmetic on shapes that a caller gave, safe from overflow.
#pragma once

#include "base/report.h"
#include "ops/convolution.h"

namespace mtlconv::detail {

// The number of elements, or the largest int64 if there are more. No size may be negative.
std::int64_t element_count(const Shape& shape);

// Refuses a shape that has a negative size, or whose bytes could not be counted.
void check_countable(const char* op, const char* argument, const Shape& shape);

// Refuses an array whose elements cannot be read where it says they are.
template <typename View>
void check_address(const char* op, const char* argument, const View& array) {
  const auto address = reinterpret_cast<std::uintptr_t>(array.data);
  if ((address && address % size_of(array.dtype) == 0) || element_count(array.shape) == 0) return;
  refuse(op, argument, address ? " is not aligned to its element type" : " has a null address");
}

// An array of rank 2, 3 or 4, seen as a batch of images.
struct Images {
  std::int64_t batch, height, width, channels;
};

// Refuses other ranks, an empty image, and one past the size limit.
Images as_images(const char* op, const char* argument, const Shape& shape, Layout layout);

// The shape of `images` in the style of an input of `rank`.
Shape shape_of(const Images& images, std::size_t rank, Layout layout);

// Adds an input's size to a filter. Its channels must already match.
Convolution make_problem(Op op, Filter filter, const Options& options, const Images& input,
                         DType dtype);

}  // namespace mtlconv::detail
