#include "cpu/conversion/convert.h"

#include <cstring>
#include <type_traits>

#include "cpu/convolution/method.h"
#include "cpu/threads.h"
#include "cpu/transpose.h"

namespace mtlconv::cpu {
namespace {

using detail::Conversion;
using Order = Conversion::Order;

constexpr Index kPatchElements = 4096;  // A patch and its copies stay in the first-level cache.

template <typename From, typename To>
void copy(const Isa& isa, const From* from, To* to, Index count) {
  if constexpr (std::is_same_v<From, To>) {
    std::memcpy(to, from, count * sizeof(To));
  } else if constexpr (std::is_same_v<To, float>) {
    isa.widen(from, to, count);
  } else {
    isa.narrow(from, to, count);
  }
}

// Some pixels and channels of one image. Its channels start at a multiple of 4.
struct Patch {
  const Conversion& shape;
  Index image;
  Range pixels, channels;

  Index nhwc() const {
    return (image * shape.pixels + pixels.begin) * shape.channels + channels.begin;
  }
  Index nchw() const {
    return (image * shape.channels + channels.begin) * shape.pixels + pixels.begin;
  }

  // Calls visit(offset in the slices, offset in NHWC with this pitch, lanes in use).
  template <typename Visit>
  void for_slices(Index pitch, const Visit& visit) const {
    for (Index channel = 0; channel < channels.size(); channel += 4) {
      const Index first = (channels.begin + channel) / 4 * shape.pixels + pixels.begin;
      const Index lanes = std::min<Index>(4, channels.size() - channel);
      for (Index pixel = 0; pixel < pixels.size(); ++pixel) {
        visit(((first + pixel) * shape.batch + image) * 4, pixel * pitch + channel, lanes);
      }
    }
  }

  template <typename T>
  void from_nhwc(const T* from, Index pitch, T* to) const {
    if (shape.to == Order::nchw) {
      return transpose(from, pitch, to + nchw(), shape.pixels, pixels.size(), channels.size(),
                       sizeof(T));
    }
    for_slices(pitch, [&](Index slice, Index pixel, Index lanes) {
      for (int i = 0; i < 4; ++i) to[slice + i] = i < lanes ? from[pixel + i] : T{};
    });
  }

  template <typename T>
  void to_nhwc(const T* from, T* to, Index pitch) const {
    if (shape.from == Order::nchw) {
      return transpose(from + nchw(), shape.pixels, to, pitch, channels.size(), pixels.size(),
                       sizeof(T));
    }
    for_slices(pitch, [&](Index slice, Index pixel, Index lanes) {
      for (int i = 0; i < 4 && i < lanes; ++i) to[pixel + i] = from[slice + i];
    });
  }

  // The type changes on the NHWC side, where a pixel's channels are one run.
  template <typename From, typename To>
  void convert(const Isa& isa, const From* from, To* to) const {
    const Index width = channels.size();
    const auto retype = [&](const From* source, Index source_pitch, To* target,
                            Index target_pitch) {
      if (width == shape.channels) return copy(isa, source, target, pixels.size() * width);
      for (Index pixel = 0; pixel < pixels.size(); ++pixel) {
        copy(isa, source + pixel * source_pitch, target + pixel * target_pitch, width);
      }
    };
    if constexpr (std::is_same_v<From, To>) {
      if (shape.from == Order::nhwc) return from_nhwc(from + nhwc(), shape.channels, to);
      to_nhwc(from, to + nhwc(), shape.channels);
    } else if (shape.from == Order::nhwc) {
      To staged[kPatchElements];
      retype(from + nhwc(), shape.channels, staged, width);
      from_nhwc(staged, width, to);
    } else {
      From staged[kPatchElements];
      to_nhwc(from, staged, width);
      retype(staged, width, to + nhwc(), shape.channels);
    }
  }
};

template <typename From, typename To>
void convert_typed(const Isa& isa, const Conversion& shape, const From* from, To* to) {
  const Index elements = shape.batch * shape.pixels * shape.channels;
  const int threads = useful_threads(elements * kSecondsPerCycle / 4);
  if (shape.from == shape.to) {
    const Partition runs(elements, 16 * kPatchElements);
    return parallel_for(runs.parts, threads, [&](Index task) {
      const Range run = runs[task];
      copy(isa, from + run.begin, to + run.begin, run.size());
    });
  }
  const Index width = std::min<Index>(shape.channels, 64), height = kPatchElements / width;
  const Index across = detail::ceil_div(shape.channels, width);
  const Index down = detail::ceil_div(shape.pixels, height);
  parallel_for(shape.batch * down * across, threads, [&](Index task) {
    const Index channel = task % across * width, pixel = task / across % down * height;
    const Patch patch{shape,
                      task / across / down,
                      {pixel, std::min(pixel + height, shape.pixels)},
                      {channel, std::min(channel + width, shape.channels)}};
    patch.convert(isa, from, to);
  });
}

}  // namespace

void convert(const Isa& isa, const Conversion& conversion, const void* from, void* to) {
  const auto convert_from = [&](const auto* typed) {
    if (conversion.to_dtype == DType::float32) {
      convert_typed(isa, conversion, typed, static_cast<float*>(to));
    } else {
      convert_typed(isa, conversion, typed, static_cast<std::uint16_t*>(to));
    }
  };
  if (conversion.from_dtype == DType::float32) {
    convert_from(static_cast<const float*>(from));
  } else {
    convert_from(static_cast<const std::uint16_t*>(from));
  }
}

}  // namespace mtlconv::cpu
