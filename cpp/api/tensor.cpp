#include <mtlconv/ops.h>
#include <mtlconv/tensor.h>

#include "api/access.h"
#include "ops/conversion.h"
#include "ops/copy.h"
#include "runtime/planner.h"

namespace mtlconv {
namespace {

using namespace detail;
using Direction = Conversion::Direction;

std::size_t checked_bytes(const char* op, const Shape& shape, DType dtype) {
  check_countable(op, "the array", shape);
  check_floating(op, dtype);
  return element_count(shape) * size_of(dtype);
}

void convert(Encoder& encoder, const char* op, const Operation& conversion, const Tensor& from,
             Tensor& to) {
  if (from.device() != to.device()) {
    refuse(op, "the input is on device ", from.device().name(), ", but the output is on ",
           to.device().name(), "; devices cannot be mixed");
  }
  Buffer &source = *Access::buffer(from), &destination = *Access::buffer(to);
  if (source.overlaps(destination)) refuse(op, "the output must not overlap the input");
  if (source.bytes == 0) return;
  encoder.encode(plan(Access::backend(from.device()), encoder, conversion, op), {&source},
                 destination);
}

Tensor copy_as(const Tensor& x, DType dtype) {
  Tensor copy(x.shape(), dtype, x.device());
  convert(Access::backend(x.device()), "to_device",
          Copy({element_count(x.shape())}, x.dtype(), dtype), x, copy);
  return copy;
}

Shape sliced(const Images& x) {
  return {ceil_div<std::int64_t>(x.channels, 4), x.height, x.width, x.batch, 4};
}

void convert_slices(Encoder& encoder, const char* op, const Shape& images, const Shape& slices,
                    Direction direction, const Tensor& source, Tensor& destination) {
  const Images x = as_images(op, "x", images, Layout::nhwc);
  if (slices != sliced(x)) {
    refuse(op, "the slices have shape ", slices, ", but must be ", sliced(x), " for x of shape ",
           images);
  }
  convert(encoder, op, Conversion(x, direction, source.dtype(), destination.dtype()), source,
          destination);
}

}  // namespace

Tensor::Tensor(std::shared_ptr<Buffer> buffer, Shape shape, DType dtype, Device device)
    : buffer_(std::move(buffer)),
      shape_(std::move(shape)),
      dtype_(dtype),
      device_(std::move(device)) {}

Tensor::Tensor(Shape shape, DType dtype, const Device& device)
    : Tensor(Access::backend(device).allocate(checked_bytes("Tensor", shape, dtype)), shape, dtype,
             device) {}

Tensor Tensor::adopt(void* handle, std::size_t byte_offset, Shape shape, DType dtype,
                     const Device& device, std::shared_ptr<void> owner) {
  const std::size_t bytes = checked_bytes("Tensor::adopt", shape, dtype);
  if (bytes == 0) return Tensor(std::move(shape), dtype, device);
  if (!handle) refuse("Tensor::adopt", "the handle is null");
  if (byte_offset > SIZE_MAX / 2) {
    refuse("Tensor::adopt", "byte_offset=", byte_offset, " is past the end of any memory");
  }
  if (Access::backend(device).is_host) {
    const ArrayView data = {static_cast<char*>(handle) + byte_offset, shape, dtype};
    check_address("Tensor::adopt", "the data", data);
  }
  auto buffer = Access::backend(device).adopt(handle, byte_offset, bytes, std::move(owner));
  return Tensor(std::move(buffer), std::move(shape), dtype, device);
}

Tensor::Location Tensor::share() const {
  const auto [handle, offset] = Access::backend(device_).share(*Access::buffer(*this));
  return {handle, offset};
}

std::size_t Tensor::byte_size() const { return element_count(shape_) * size_of(dtype_); }

void Tensor::copy_to(void* destination) const {
  if (byte_size() == 0) return;
  if (!destination) refuse("Tensor::copy_to", "the destination has a null address");
  Access::backend(device_).download(*Access::buffer(*this), destination);
}

HostArray detail::finished(Backend& backend, std::shared_ptr<Buffer> result, Shape shape,
                           DType dtype) {
  if (result->host) {
    backend.wait(*result);
  } else {
    auto on_host = cpu::backend()->allocate(result->bytes);
    backend.download(*result, on_host->host);
    result = std::move(on_host);
  }
  return {std::shared_ptr<void>(result, result->host), std::move(shape), dtype};
}

void check_tensor_shape(const Shape& shape) {
  check_countable("to_device", "x", shape);
  // With fewer than four axes there is no batch.
  const Shape image(shape.begin() + (shape.size() == 4), shape.end());
  if (shape.size() <= 4 && element_count(image) >= kElementLimit) {
    refuse("to_device", "x has shape ", shape,
           ", but the limit for one image is under 2^31 elements");
  }
}

Tensor to_device(const ArrayView& x, std::optional<DType> dtype, const Device& device) {
  check_tensor_shape(x.shape);
  const std::size_t bytes = element_count(x.shape) * size_of(x.dtype);
  check_address("to_device", "x", x);
  const Tensor copy =
      Access::tensor(Access::backend(device).upload(x.data, bytes), x.shape, x.dtype, device);
  return dtype && dtype != x.dtype ? copy_as(copy, *dtype) : copy;
}

Tensor to_device(const Tensor& x, std::optional<DType> dtype, const std::optional<Device>& device) {
  if (x.is_traced()) return ops::astype(x, dtype.value_or(x.dtype()));
  if (!device || *device == x.device()) return copy_as(x, dtype.value_or(x.dtype()));
  const auto on_host = cpu::backend()->allocate(x.byte_size());
  x.copy_to(on_host->host);
  return to_device({on_host->host, x.shape(), x.dtype()}, dtype, *device);
}

Shape to_slices_shape(const Shape& x) {
  return sliced(as_images("to_slices", "x", x, Layout::nhwc));
}

Shape from_slices_shape(const Shape& slices, std::int64_t channels) {
  if (slices.size() != 5 || slices[4] != 4) {
    refuse("from_slices", "s has shape ", slices, ", but must be (ceil(C/4), H, W, N, 4)");
  }
  if (channels < 1 || ceil_div<std::int64_t>(channels, 4) != slices[0]) {
    refuse("from_slices", "channels=", channels, " does not fit s of shape ", slices,
           ", whose first axis must be ceil(channels/4)");
  }
  Shape images = {slices[3], slices[1], slices[2], channels};
  as_images("from_slices", "the result", images, Layout::nhwc);
  return images;
}

void detail::to_slices(Encoder& encoder, const Tensor& x, Tensor& slices) {
  convert_slices(encoder, "to_slices", x.shape(), slices.shape(), Direction::to_slices, x, slices);
}

void detail::from_slices(Encoder& encoder, const Tensor& slices, Tensor& x) {
  convert_slices(encoder, "from_slices", x.shape(), slices.shape(), Direction::from_slices, slices,
                 x);
}

void to_slices(const Tensor& x, Tensor& slices) {
  to_slices(Access::backend(x.device()), x, slices);
}

void from_slices(const Tensor& slices, Tensor& x) {
  from_slices(Access::backend(slices.device()), slices, x);
}

Tensor to_slices(const Tensor& x, std::optional<DType> dtype) {
  Tensor slices(to_slices_shape(x.shape()), dtype.value_or(x.dtype()), x.device());
  to_slices(x, slices);
  return slices;
}

Tensor from_slices(const Tensor& slices, std::int64_t channels, std::optional<DType> dtype) {
  Tensor x(from_slices_shape(slices.shape(), channels), dtype.value_or(slices.dtype()),
           slices.device());
  from_slices(slices, x);
  return x;
}

}  // namespace mtlconv
