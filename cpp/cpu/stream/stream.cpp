// Joins a stream's history and chunk. The outputs are left to the convolution kernels, since a
// second step costs the CPU no launch.
#include <cstring>

#include "cpu/backend.h"
#include "ops/stream_step.h"

namespace mtlconv::cpu {
namespace {

// One item's frames, with steps in bytes.
struct Frames {
  char* at;
  Index frame_step, channel_step;

  Frames operator+(Index frames) const {
    return {at + frames * frame_step, frame_step, channel_step};
  }
};

template <typename Element>
void copy_frames(Frames from, Frames to, Index count, Index channels) {
  constexpr Index kSize = sizeof(Element);
  if (from.channel_step == kSize && to.channel_step == kSize) {
    const Index bytes = channels * kSize;
    const Index run = from.frame_step == bytes && to.frame_step == bytes ? count : 1;
    for (Index i = 0; i < count; i += run) std::memcpy((to + i).at, (from + i).at, run * bytes);
    return;
  }
  const bool in_runs = from.frame_step == kSize && to.frame_step == kSize;
  for (Index c = 0; c < channels; ++c, from.at += from.channel_step, to.at += to.channel_step) {
    if (in_runs && count > 0) std::memcpy(to.at, from.at, count * kSize);
    for (Index i = 0; !in_runs && i < count; ++i) std::memcpy((to + i).at, (from + i).at, kSize);
  }
}

template <typename Element>
void join_frames(const StreamStep& s, const Addresses& at) {
  constexpr Index kSize = sizeof(Element);
  const Index channels = s.filter.in_channels, capacity = 2 * Index{s.length};
  Element zero = 0;
  for (Index item = 0; item < s.batch; ++item) {
    const auto frames_of = [&](void* all, Index count, bool channels_first) {
      return Frames{static_cast<char*>(all) + item * count * channels * kSize,
                    (channels_first ? 1 : channels) * kSize, (channels_first ? count : 1) * kSize};
    };
    const Frames history = frames_of(at[0], capacity, false);
    const Frames chunk = frames_of(at[1], s.frames, s.channels_first);
    const Frames y = frames_of(at[2], s.count, s.channels_first);
    for (Index done = 0, run; done < s.count; done += run) {
      const Index frame = s.first + done * s.spacing;
      Frames from = {reinterpret_cast<char*>(&zero), 0, 0};
      run = frame < -s.kept ? -s.kept - frame : s.count;
      if (frame >= 0 && frame < s.frames) from = chunk + frame, run = s.frames - frame;
      if (frame < 0 && frame >= -s.kept) {
        from = history + s.place_of(frame), run = std::min(-frame, capacity - s.place_of(frame));
      }
      run = s.spacing > 1 ? 1 : std::min(run, s.count - done);
      copy_frames<Element>(from, y + done, run, channels);
    }
    for (Index done = 0, run; done < s.stored(); done += run) {
      run = std::min(s.stored() - done, capacity - s.place_of(done));
      copy_frames<Element>(chunk + (s.frames - s.stored() + done), history + s.place_of(done), run,
                           channels);
    }
  }
}

struct StreamKernel final : Kernel {
  StreamKernel() : Kernel(typeid(StreamStep), "stream_frames") {}

  void offer(const Operation& op, Choices& choices) const override {
    if (op.as<StreamStep>().gives == StreamStep::Gives::frames && op.is_dense()) {
      choices.push_back({this, op.work() * kSecondsPerCycle});
    }
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>&) const override {
    const auto& step = op.as<StreamStep>();
    return program_of(choice,
                      {step.count > 0 ? Binding::input(0) : Binding::output(),
                       step.frames > 0 ? Binding::input(1) : Binding(),
                       step.count > 0 ? Binding::output() : Binding()},
                      [step](const Addresses& at) {
                        (step.dtype == DType::float16 ? join_frames<std::uint16_t>
                                                      : join_frames<float>)(step, at);
                      });
  }
};

}  // namespace

void add_stream(Kernels& kernels) { kernels.push_back(std::make_unique<StreamKernel>()); }

}  // namespace mtlconv::cpu
