// Conversions to and from 4-channel slices on the CPU.
#include <type_traits>

#include "cpu/backend.h"
#include "cpu/threads.h"
#include "ops/conversion.h"

namespace mtlconv::cpu {
namespace {

constexpr Index kPatchElements = 4096;  // A patch and its copies stay in the first-level cache.

// Some pixels and channels of one image. Its channels start at a multiple of 4.
struct Patch {
  const Conversion& shape;
  Index image;
  Range pixels, channels;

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
    for_slices(pitch, [&](Index slice, Index pixel, Index lanes) {
      for (int i = 0; i < 4; ++i) to[slice + i] = i < lanes ? from[pixel + i] : T{};
    });
  }

  template <typename T>
  void to_nhwc(const T* from, T* to, Index pitch) const {
    for_slices(pitch, [&](Index slice, Index pixel, Index lanes) {
      for (int i = 0; i < 4 && i < lanes; ++i) to[pixel + i] = from[slice + i];
    });
  }

  // The type changes on the NHWC side, where a pixel's channels are one run.
  template <typename From, typename To>
  void convert(const Isa& isa, const From* from, To* to) const {
    const Index width = channels.size(), pitch = shape.channels;
    const Index first = (image * shape.pixels + pixels.begin) * pitch + channels.begin;
    if constexpr (std::is_same_v<From, To>) {
      shape.to_slices ? from_nhwc(from + first, pitch, to) : to_nhwc(from, to + first, pitch);
    } else {
      const auto retype = [&](const From* source, Index from_pitch, To* target, Index to_pitch) {
        const Index runs = width == pitch ? 1 : pixels.size(), run = pixels.size() / runs * width;
        for (Index i = 0; i < runs; ++i) {
          if constexpr (std::is_same_v<To, float>) {
            isa.widen(source + i * from_pitch, target + i * to_pitch, run);
          } else {
            isa.narrow(source + i * from_pitch, target + i * to_pitch, run);
          }
        }
      };
      if (shape.to_slices) {
        To staged[kPatchElements];
        retype(from + first, pitch, staged, width);
        from_nhwc(staged, width, to);
      } else {
        From staged[kPatchElements];
        to_nhwc(from, staged, width);
        retype(staged, width, to + first, pitch);
      }
    }
  }
};

double seconds_for(const Conversion& shape) {
  return shape.batch * shape.pixels * shape.channels * kSecondsPerCycle / 4;
}

template <typename From, typename To>
void convert_typed(const Isa& isa, const Conversion& shape, const From* from, To* to) {
  const int threads = useful_threads(seconds_for(shape));
  const Index width = std::min<Index>(shape.channels, 64);
  const Index height = kPatchElements / width;
  const Index across = ceil_div(shape.channels, width);
  const Index down = ceil_div(shape.pixels, height);
  parallel_for(shape.batch * down * across, threads, [&](Index task) {
    const Index channel = task % across * width, pixel = task / across % down * height;
    const Patch patch{shape,
                      task / across / down,
                      {pixel, std::min(pixel + height, shape.pixels)},
                      {channel, std::min(channel + width, shape.channels)}};
    patch.convert(isa, from, to);
  });
}

// Calls `visit` with the address as one of the type that the kernels store for `dtype`.
template <typename Visit>
void typed(void* address, DType dtype, Visit visit) {
  dtype == DType::float32 ? visit(static_cast<float*>(address))
                          : visit(static_cast<std::uint16_t*>(address));
}

class Convert final : public Kernel {
 public:
  explicit Convert(const Isa& isa) : Kernel(typeid(Conversion), "convert"), isa_(isa) {}

  void offer(const Operation& op, Choices& choices) const override {
    if (!op.is_dense()) return;
    choices.push_back({this, threaded_seconds(seconds_for(op.as<Conversion>()))});
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>&) const override {
    const auto run = [this, shape = op.as<Conversion>()](const Addresses& at) {
      typed(at[0], shape.from_dtype, [&](const auto* from) {
        typed(at[1], shape.dtype, [&](auto* to) { convert_typed(isa_, shape, from, to); });
      });
    };
    return program_of(choice, {Binding::input(0), Binding::output()}, run);
  }

 private:
  const Isa& isa_;
};

}  // namespace

void add_conversion(Kernels& kernels, const std::vector<const Isa*>& isas) {
  kernels.push_back(std::make_unique<Convert>(*isas.front()));
}

}  // namespace mtlconv::cpu
