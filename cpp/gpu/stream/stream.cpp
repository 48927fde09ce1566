#include "base/elements.h"
#include "gpu/convolution/kernel.h"
#include "ops/stream_step.h"

namespace mtlconv::gpu {

#include "shaders/stream/stream.h"

namespace {

class StreamShader final : public Shader {
 public:
  StreamShader(const char* kernel, StreamStep::Gives gives)
      : Shader(typeid(StreamStep), "stream", kernel), gives_(gives) {}

  void offer(const Operation& op, Choices& choices) const override {
    const auto& step = op.as<StreamStep>();
    if (step.gives != gives_ || !op.is_dense()) return;
    const StreamParams p = params(step);
    if (thread_count(p) >= kElementLimit) return;
    // A layer's own kernels share their loads, which repays a second launch from about here.
    if (step.frames > 1 && op.multiplies() > kMultipliesForCore * backend->machine.cores) return;
    const double bytes = (2. * p.stored.elements + 2. * p.result.elements + 2 * op.multiplies());
    choices.push_back({this, streaming_seconds(backend->machine, bytes * double(size_of(op.dtype))),
                       0, kThreads});
  }

  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& weights, const Choice&,
                                     Encoder& encoder) const override {
    auto packed = std::make_shared<Packed>();
    if (gives_ == StreamStep::Gives::frames) return packed;
    packed->buffers = {encoder.constant(stored_as(weights[kTaps], op.dtype)),
                       encoder.constant(pack_bias(Packing::signals, weights))};
    return packed;
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override {
    const auto& step = op.as<StreamStep>();
    const StreamParams p = params(step);
    std::vector<Binding> bindings = {step.count > 0 ? Binding::input(0) : Binding::output(),
                                     step.frames > 0 ? Binding::input(1) : Binding(),
                                     step.count > 0 ? Binding::output() : Binding()};
    if (packed) bindings.insert(bindings.end(), packed->buffers.begin(), packed->buffers.end());
    Program program;
    program.add({pipeline(op), std::move(bindings), bytes_of(p),
                 uint(ceil_div<int64_t>(std::max<int64_t>(thread_count(p), 1), kThreads)), kThreads,
                 choice.seconds});
    return program;
  }

  std::optional<Paths> paths(const Operation& op, const Choice& choice) const override {
    if (!Shader::paths(op, choice)) return {};
    const StreamParams p = params(op.as<StreamStep>());
    if (gives_ == StreamStep::Gives::frames) return Paths();
    return Paths{p.by_frames, p.input_lanes.value > 1, p.team.value > p.input_lanes.value,
                 p.group_inputs > 1, tiling(p.group_inputs, STREAM_LOADS * p.input_lanes.value)};
  }

  // What it stores in the history is no part of its result.
  Delegated delegated(const Operation& op) const override {
    StreamStep storing = op.as<StreamStep>();
    if (storing.count == 0 || storing.frames == 0) return {};
    storing.count = 0;
    return {storing.clone(), {this, 0, 0, kThreads}};
  }

 private:
  static constexpr int kThreads = 64;  // And the largest team.
  static constexpr double kMultipliesForCore = 2e4;

  static int64_t thread_count(const StreamParams& p) {
    return std::max<int64_t>(p.stored.elements, int64_t{p.result.elements} * p.team.value);
  }

  StreamParams params(const StreamStep& step) const {
    const Filter& filter = step.filter;
    const Window& window = filter.columns;
    const auto layout = [&](int frames, int channels) {
      const Divisor along = divisor(std::max(frames, 1)), across = divisor(channels);
      return StreamLayout{step.channels_first ? along : across,
                          step.channels_first ? across : along,
                          uint(step.batch * frames * channels)};
    };
    StreamParams p = {};
    p.channels_first = step.channels_first, p.channels = filter.in_channels;
    p.capacity = divisor(2 * step.length), p.head = step.head, p.kept = step.kept;
    p.frames = step.frames, p.first = step.first, p.spacing = step.spacing;
    p.first_stored = step.frames - step.stored();
    p.stored = layout(step.stored(), filter.in_channels);
    p.result = layout(step.count, step.channels());

    p.epilogue = epilogue_params(step.convolution());
    p.transposed = filter.transposed, p.taps = window.size;
    p.stride = divisor(window.stride), p.dilation = divisor(window.dilation);
    p.group_inputs = filter.group_inputs(), p.group_outputs = divisor(filter.group_outputs());
    p.by_frames = filter.transposed && window.stride > window.dilation;
    p.tries = p.by_frames ? ceil_div(window.span(), window.stride) : window.size;
    // A thread has about one round of loads for each tap, and few taps.
    uint lanes = 1, team = 1;
    if (gives_ == StreamStep::Gives::outputs) {
      while (lanes < kThreads && lanes * STREAM_LOADS < p.group_inputs) lanes *= 2;
      for (team = lanes; team < kThreads && team / lanes * 2 < p.tries;) team *= 2;
    }
    p.team = divisor(team), p.input_lanes = divisor(lanes);
    return p;
  }

  const StreamStep::Gives gives_;
};

}  // namespace

void add_stream(GpuBackend& backend) {
  backend.add<StreamShader>("stream_outputs", StreamStep::Gives::outputs);
  backend.add<StreamShader>("stream_frames", StreamStep::Gives::frames);
}

}  // namespace mtlconv::gpu
