#include "base/shapes.h"

#include <algorithm>
#include <limits>

namespace mtlconv::detail {

using std::int64_t;

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count)) count = std::numeric_limits<int64_t>::max();
  }
  return count;
}

std::int64_t broadcast_index(std::int64_t index, const Shape& shape, const Shape& smaller) {
  std::int64_t offset = 0, stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    if (smaller[axis] > 1) offset += index % shape[axis] * stride;
    stride *= smaller[axis];
  }
  return offset;
}

void check_countable(const char* op, const char* argument, const Shape& shape) {
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    refuse(op, argument, " has shape ", shape, ", but no size may be negative");
  }
  if (element_count(shape) >= kCountable) {
    refuse(op, argument, " has shape ", shape, ", but the limit is under 2^58 elements");
  }
}

Images as_images(const char* op, const char* argument, const Shape& shape, Layout layout) {
  const std::size_t rank = shape.size();
  const bool nhwc = layout == Layout::nhwc;
  if (rank < 2 || rank > 4) {
    refuse(op, argument, " has shape ", shape, ", but must be ",
           nhwc ? "(N, H, W, C), (H, W, C)" : "(N, C, H, W), (C, H, W)", " or (H, W)");
  }
  check_countable(op, argument, shape);
  const int64_t batch = rank == 4 ? shape[0] : 1;
  const int64_t* image = shape.data() + (rank == 4);
  const Images images = rank == 2 ? Images{1, shape[0], shape[1], 1}
                        : nhwc    ? Images{batch, image[0], image[1], image[2]}
                                  : Images{batch, image[1], image[2], image[0]};
  const int64_t elements = element_count({image, shape.data() + rank});
  if (elements == 0) {
    refuse(op, argument, " has shape ", shape, ", but only its batch axis may be empty");
  }
  if (elements >= kElementLimit) {
    refuse(op, argument, " has shape ", shape, ", but the limit for one image is under 2^31",
           " elements");
  }
  return images;
}

Shape shape_of(const Images& images, std::size_t rank, Layout layout) {
  const auto [batch, height, width, channels] = images;
  if (rank == 2 && channels == 1) return {height, width};
  Shape shape = layout == Layout::nhwc ? Shape{batch, height, width, channels}
                                       : Shape{batch, channels, height, width};
  if (rank < 4) shape.erase(shape.begin());
  return shape;
}

}  // namespace mtlconv::detail
