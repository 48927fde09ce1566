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

const char* name_of(Layout layout, int axes) {
  constexpr const char* kNames[3][2] = {{"NLC", "NCL"}, {"NHWC", "NCHW"}, {"NDHWC", "NCDHW"}};
  return kNames[axes - 1][int(layout)];
}

Images parse_images(const char* op, const char* argument, const Shape& shape, Layout layout,
                    int axes) {
  const int rank = int(shape.size());
  const bool last = layout == Layout::nhwc;
  if (rank < axes || rank > axes + 2) {
    const std::string sides = axes == 1 ? "L" : axes == 2 ? "H, W" : "D, H, W";
    const std::string image = last ? sides + ", C" : "C, " + sides;
    refuse(op, argument, " has shape ", shape, ", but must be (N, ", image, "), (", image, ") or (",
           sides, axes == 1 ? ",)" : ")");
  }
  check_countable(op, argument, shape);
  const bool has_channels = rank > axes;
  const int64_t* end = shape.data() + rank - (has_channels && last);
  return {rank > axes + 1 ? shape[0] : 1, axes > 1 ? end[-2] : 1, end[-1],
          has_channels ? end[last ? 0 : -axes - 1] : 1, axes > 2 ? end[-3] : 1};
}

Images as_images(const char* op, const char* argument, const Shape& shape, Layout layout,
                 int axes) {
  const Images images = parse_images(op, argument, shape, layout, axes);
  const int64_t elements =
      element_count({images.depth, images.height, images.width, images.channels});
  if (elements == 0) {
    refuse(op, argument, " has shape ", shape, ", but only its batch axis may be empty");
  }
  if (elements >= kElementLimit) {
    refuse(op, argument, " has shape ", shape, ", but the limit for one ", item_name(axes),
           " is under 2^31 elements");
  }
  return images;
}

Shape shape_of(const Images& images, std::size_t rank, Layout layout, int axes) {
  const int64_t sides[] = {images.depth, images.height, images.width};
  Shape shape(sides + 3 - axes, sides + 3);
  if (int(rank) == axes && images.channels == 1) return shape;
  shape.insert(layout == Layout::nhwc ? shape.end() : shape.begin(), images.channels);
  if (int(rank) > axes + 1) shape.insert(shape.begin(), images.batch);
  return shape;
}

}  // namespace mtlconv::detail
