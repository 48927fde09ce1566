#include "cpu/convolution/method.h"

#include <utility>

#include "cpu/convolution/turned.h"

namespace mtlconv::cpu {

void add_convolution(Kernels& kernels, const std::vector<const Isa*>& isas) {
  const std::size_t first = kernels.size();
  for (const Isa* isa : isas) {
    for (Sweep sweep : {Sweep::tall, Sweep::wide, Sweep::staged}) {
      kernels.push_back(depthwise_method(*isa, sweep));
    }
    kernels.push_back(depthwise_dot_method(*isa));
    if (isa->winograd) kernels.push_back(winograd_method(*isa));
    for (int i = 0; i < isa->gemm_count; ++i) kernels.push_back(gemm_method(*isa, isa->gemm[i]));
  }
  for (std::size_t i = first, end = kernels.size(); i < end; ++i) {
    kernels.push_back(turned_method(static_cast<const Method&>(*kernels[i])));
  }
  for (const Isa* isa : isas) {
    kernels.push_back(depthwise_signal_method(*isa));
    kernels.push_back(depthwise_volume_method(*isa));
  }
}

void Method::offer(const Operation& op, Choices& choices) const {
  const auto& conv = op.as<Convolution>();
  if (conv.places || !conv.residual_has_y_pitch() || !takes_form(conv) || !supports(conv)) return;
  choices.push_back({this, threaded_seconds(cycles(conv) * kSecondsPerCycle), packing(conv)});
}

Program Method::program(const Operation& op, const Choice& choice,
                        const std::shared_ptr<const Packed>& weights) const {
  const auto& conv = op.as<Convolution>();
  return program_of(
      choice,
      {Binding::input(0), conv.has_residual ? Binding::input(1) : Binding(), Binding::output()},
      [ready = prepare(conv, weights)](const Addresses& at) { ready->run(at[0], at[1], at[2]); });
}

Epilogue make_epilogue(const Convolution& conv, const void* residual, void* y) {
  const Filter& filter = conv.filter;
  const bool half = conv.dtype == DType::float16, plain = filter.smooth == Smooth::none;
  const bool only_clamps = !residual && !filter.has_slopes && plain;
  return {y,
          residual,
          half,
          only_clamps,
          only_clamps || (!half && (plain || filter.smooth == Smooth::hardswish)),
          filter.low > -INFINITY || filter.high < INFINITY,
          filter.has_slopes,
          filter.low,
          filter.high,
          filter.smooth};
}

SecondPass::SecondPass(const Isa& isa, const Epilogue& epilogue, Index pixels, Index pitch,
                       Index channels)
    : isa_(isa), epilogue_(epilogue), pixels_(pixels), pitch_(pitch), channels_(channels) {
  if (channels == pitch && !epilogue.has_slopes) channels_ *= std::exchange(pixels_, 1);
}

void SecondPass::finish_row(Index y, const float* slopes) const {
  constexpr Index kAtOnce = 32;
  Index offsets[kAtOnce];
  fill_steps(offsets, std::min(pixels_, kAtOnce), 0, pitch_);
  for (Index left = pixels_; left > 0; left -= kAtOnce, y += kAtOnce * pitch_) {
    isa_.finish(epilogue_, {static_cast<const float*>(epilogue_.y) + y, pitch_,
                            std::min(left, kAtOnce), channels_, offsets, y, slopes});
  }
}

}  // namespace mtlconv::cpu
