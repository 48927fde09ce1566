#include "ops/frame.h"

#include "gpu/tiled_shader.h"

namespace mtlconv::gpu {

#include "shaders/conversion/frame.h"

namespace {

struct FrameShader final : TiledShader {
  FrameShader() : TiledShader(typeid(Frame), "frame", "frame") {}

  std::optional<Launch> launch(const Operation& op) const override {
    const auto& frame = op.as<Frame>();
    FrameParams p = {0,
                     uint(frame.batch * frame.pixels * frame.channels),
                     divisor(frame.channels),
                     divisor(frame.pixels),
                     frame.to_planes,
                     uint(frame.first * frame.channel_step()),
                     uint(frame.pixels * frame.from_channels),
                     uint(frame.pixel_step()),
                     uint(frame.step * frame.channel_step())};
    if (frame.to_planes) std::swap(p.inner, p.outer), std::swap(p.inner_step, p.outer_step);
    Work work;
    work.instructions = 90, work.round_trips = 2, work.registers = 24;
    return Launch{
        bytes_of(p), ceil_div(p.count, 4u), {Binding::input(0), Binding::output()}, {0}, work};
  }
};

}  // namespace

void add_frame(GpuBackend& backend) { backend.add<FrameShader>(); }

}  // namespace mtlconv::gpu
