#include "cpu/convolution/method.h"

#include <utility>

namespace mtlconv::cpu {

Epilogue make_epilogue(const detail::Convolution& conv, const detail::Buffer* residual,
                       detail::Buffer& y) {
  const detail::Filter& filter = conv.filter;
  return {y.host,
          residual ? residual->host : nullptr,
          conv.dtype == DType::float16,
          !residual && !filter.has_slopes && filter.smooth == detail::Smooth::none,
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
