// Arrays that stay on a device, and conversions between their types and layouts.
#pragma once

#include <mtlconv/device.h>

#include <optional>

namespace mtlconv {

/// A dense array on a device. Work on it is queued; only reading waits. Copies share memory.
class MTLCONV_API Tensor {
 public:
  /// Allocates, leaving the contents unspecified.
  Tensor(Shape shape, DType dtype, const Device& device = Device());

  /// Shares memory that is already on `device`, and keeps `owner` until the last work on it ends.
  /// `handle` is as in DLPack: an address on "cpu" and "cuda", an id<MTLBuffer> on "metal".
  /// On a GPU the first element must be aligned to 16 bytes.
  static Tensor adopt(void* handle, std::size_t byte_offset, Shape shape, DType dtype,
                      const Device& device, std::shared_ptr<void> owner);

  /// Where the elements are, in the terms of adopt(); a cl_mem on "opencl".
  struct Location {
    void* handle;
    std::size_t byte_offset;
  };
  /// Waits for all work on this tensor and hands its memory out. From then on the memory is never
  /// recycled, and lives as long as any copy of this tensor.
  Location share() const;

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  const Device& device() const { return device_; }
  std::size_t byte_size() const;
  /// Whether it stands for a value inside Model::trace, and so has no memory to read or share.
  bool is_traced() const { return symbol_ != nullptr; }

  /// Waits, then copies byte_size() bytes. Throws DeviceError if any work that led here failed.
  void copy_to(void* destination) const;

 private:
  friend struct detail::Access;
  Tensor(std::shared_ptr<detail::Buffer> buffer, Shape shape, DType dtype, Device device);
  std::shared_ptr<detail::Buffer> buffer_;
  std::shared_ptr<const detail::Symbol> symbol_;  // Instead of a buffer.
  Shape shape_;
  DType dtype_;
  Device device_;
};

/// Copies `x` to a device, and converts it there if `dtype` differs.
MTLCONV_API Tensor to_device(const ArrayView& x, std::optional<DType> dtype = {},
                             const Device& device = Device());
/// Copies a tensor: queued on its own device, or through the host to another.
MTLCONV_API Tensor to_device(const Tensor& x, std::optional<DType> dtype = {},
                             const std::optional<Device>& device = {});

/// (N, H, W, C) to (ceil(C / 4), H, W, N, 4), with the spare lanes zero. As for a layer, `x` may
/// also be (H, W, C) or (H, W).
MTLCONV_API Tensor to_slices(const Tensor& x, std::optional<DType> dtype = {});
/// (ceil(channels / 4), H, W, N, 4) to (N, H, W, channels).
MTLCONV_API Tensor from_slices(const Tensor& slices, std::int64_t channels,
                               std::optional<DType> dtype = {});

/// The same into an existing tensor, whose type and shape say what is wanted.
MTLCONV_API void to_slices(const Tensor& x, Tensor& slices);
MTLCONV_API void from_slices(const Tensor& slices, Tensor& x);

/// The shapes of their results. They throw what the conversions would.
MTLCONV_API Shape to_slices_shape(const Shape& x);
MTLCONV_API Shape from_slices_shape(const Shape& slices, std::int64_t channels);

/// Throws what to_device() would for an array of this shape.
MTLCONV_API void check_tensor_shape(const Shape& shape);

}  // namespace mtlconv
