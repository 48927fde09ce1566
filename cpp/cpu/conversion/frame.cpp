#include "ops/frame.h"

#include "cpu/backend.h"
#include "cpu/threads.h"

namespace mtlconv::cpu {
namespace {

constexpr Index kFramePixels = 4096;  // In a task, whose channels then meet in the cache.

template <typename T>
void read_frame(const Frame& frame, const Addresses& at, bool only_casts, int threads) {
  const Index parts = ceil_div(frame.pixels, kFramePixels);
  parallel_for(frame.batch * parts, threads, [&](Index task) {
    const Index image = task / parts, first = task % parts * kFramePixels;
    const Index count = std::min(kFramePixels, frame.pixels - first);
    const Index from_step = frame.pixel_step(), to_step = frame.to_planes ? 1 : frame.channels;
    for (Index c = 0; c < frame.channels; ++c) {
      const auto* __restrict from = static_cast<const std::uint8_t*>(at[0]) +
                                    image * frame.pixels * frame.from_channels + first * from_step +
                                    (frame.first + c * frame.step) * frame.channel_step();
      T* __restrict to = static_cast<T*>(at[2]) + image * frame.pixels * frame.channels +
                         first * to_step + c * (frame.to_planes ? frame.pixels : 1);
      if (only_casts) {
        for (Index i = 0; i < count; ++i) to[i] = from[i];
        continue;
      }
      const T* const table = static_cast<const T*>(at[1]) + c * Frame::kLevels;
#pragma GCC unroll 4
      for (Index i = 0; i < count; ++i) to[i * to_step] = table[from[i * from_step]];
    }
  });
}

struct FrameKernel final : Kernel {
  FrameKernel() : Kernel(typeid(Frame), "frame") {}

  void offer(const Operation& op, Choices& choices) const override {
    if (op.is_dense()) choices.push_back({this, threaded_seconds(seconds(op))});
  }
  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& table, const Choice&,
                                     Encoder& encoder) const override {
    auto packed = std::make_shared<Packed>();
    packed->buffers = {encoder.constant(stored_as(table[0], op.dtype))};
    return packed;
  }
  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override {
    const auto& frame = op.as<Frame>();
    // That takes whole vectors, where a table takes one value at a time.
    bool only_casts = op.dtype == DType::float32 && frame.from_channels * frame.channels == 1;
    for (int level = 0; only_casts && level < Frame::kLevels; ++level) {
      const float value = element(packed->buffers[0].constant->host, op.dtype, level);
      only_casts = value == level && !std::signbit(value);
    }
    const auto run = [frame, only_casts](const Addresses& at) {
      (frame.dtype == DType::float32
           ? read_frame<float>
           : read_frame<std::uint16_t>)(frame, at, only_casts, useful_threads(seconds(frame)));
    };
    return program_of(choice, {Binding::input(0), packed->buffers[0], Binding::output()}, run);
  }

  static double seconds(const Operation& op) { return op.work() * kSecondsPerCycle; }
};

}  // namespace

void add_frame(Kernels& kernels) { kernels.push_back(std::make_unique<FrameKernel>()); }

}  // namespace mtlconv::cpu
