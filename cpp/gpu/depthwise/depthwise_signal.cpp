#include <cmath>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/depthwise/depthwise_signal.h"

namespace {

struct DepthwiseSignal : Variant {
  int outputs;
  bool in_runs;

  Packing packing(const Convolution&) const { return Packing::signals; }
  Smoothing smoothing() const { return Smoothing::swishes; }

  bool supports(const Convolution& conv) const {
    const Window& window = conv.filter.columns;
    if (conv.out_width > kElementLimit / 2) return false;  // Only a single channel can be.
    // On Apple's GPUs a load that is not wanted reads its buffer's first four.
    if (in_runs && conv.batch * std::min(conv.image_inputs(), conv.image_outputs()) < 4)
      return false;
    // One step must hold a ragged batch, since a later one's might not start on a four.
    const double elements =
        double(conv.batch) * double(std::max(conv.image_inputs(), conv.image_outputs()));
    return !in_runs ||
           (is_plain(window, window.size, 1) && has_headroom(conv) &&
            conv.filter.padding_mode == PaddingMode::zeros && conv.in_width <= kElementLimit / 2 &&
            (!is_ragged(conv) || elements <= kElementLimit / 4));
  }

  bool is_ragged(const Convolution& conv) const {
    return in_runs && (conv.in_width % 4 != 0 || conv.out_width % 4 != 0);
  }

  Launch launch(const Convolution& conv, int threads, int) const {
    auto p = params_for<DepthwiseSignalParams>(conv, packing(conv));
    p.channels = divisor(conv.filter.out_channels);
    p.signals = uint(conv.batch * conv.filter.out_channels);
    p.is_ragged = is_ragged(conv);
    const int slack = p.is_ragged && conv.out_width % 4 != 0 ? 3 : 0;
    p.conv.columns.tiles = divisor(ceil_div(conv.out_width + slack, outputs));
    const int taps = conv.filter.columns.size;
    return {bytes_of(p),
            groups_for_tiles(p.conv, p.channels.value, threads),
            work(conv),
            {tiling(conv.out_width, outputs),
             in_runs ? conv.in_width % 4 * 4 + conv.out_width % 4 : 0, p.signals > 3,
             tiling(taps, 4), in_runs ? conv.pad_left % 4 : 0, conv.filter.group_outputs() > 1}};
  }

  Work work(const Convolution& conv) const {
    const Window& window = conv.filter.columns;
    const double size = double(size_of(conv.dtype));
    const double fours = std::ceil((window.size + (in_runs ? -conv.pad_left & 3 : 0)) / 4.0);
    Work work;
    if (in_runs) {
      work.code_instructions = 30 + 5 * outputs + widening_of(conv);
      // Neighbouring threads' runs are apart, which costs a store more than a load.
      work.near_bytes = (fours + outputs * 1.5) * outputs * size + fours * 16;
    } else {
      work.code_instructions = 20 + 4 * outputs * (5 + widening_of(conv, 1) + guard_of(1));
      work.near_bytes = outputs * (4 * fours * line_bytes(size * window.stride) + 4);
    }
    work.instructions = 70 + outputs * (in_runs ? 3 : 9) + fours * work.code_instructions;
    work.far_bytes = outputs * size * (1 + std::min(window.stride, 8 * window.size));
    work.round_trips = round_trips(1 + 0.25 * fours, fours);
    work.registers = 24 + outputs * (in_runs ? 2 : 6);
    return work;
  }
};

}  // namespace

void add_depthwise_signal(GpuBackend& backend) {
  add_family<DepthwiseSignal>(backend, "depthwise_signal", {DEPTHWISE_SIGNAL_VARIANTS(VARIANT)},
                              Form::signals);
}

}  // namespace mtlconv::gpu
