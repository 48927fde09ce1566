#include <cmath>

#include "gpu/block/gated.h"

namespace mtlconv::gpu {

#include "shaders/dense/dense_deep.h"

namespace {

struct DenseDeep : Variant {
  int pixels, slices, teams, fours;
  bool gated;

  Packing packing(const Convolution&) const { return Packing::matrices; }
  Smoothing smoothing() const { return Smoothing::any; }
  Needs needs() const {
    Needs asks = {teams * slices, teams * DEEP_PITCH(pixels, slices)};
    asks.places_outputs = true;
    return asks;
  }

  // The bound leaves room for the channels of a last, short turn.
  bool supports(const Convolution& conv) const {
    return conv.is_pointwise() && inputs_come_in(conv, 4) && conv.filter.in_channels < 1 << 30;
  }

  Launch launch(const Convolution& conv, int, int) const {
    const int inputs = conv.filter.in_channels, outputs = conv.filter.out_channels;
    const int64_t images = gated ? conv.batch : 1;
    const int64_t image_pixels = conv.batch / images * conv.out_height * conv.out_width;
    const DeepParams p = {0,
                          epilogue_params(conv),
                          divisor(ceil_div(outputs, 4 * slices)),
                          divisor(ceil_div<int64_t>(image_pixels, pixels)),
                          uint(image_pixels),
                          uint(inputs),
                          uint(outputs),
                          uint(conv.x_pitch()),
                          uint(conv.y_pitch()),
                          uint(packed_shape(packing(conv), conv.filter).pitch)};
    return {bytes_of(p),
            images * p.tiles.value * p.blocks.value,
            work(conv),
            {tiling(image_pixels, pixels), tiling(outputs, 4 * slices), tiling(inputs, 4 * teams),
             tiling(inputs, 4 * teams * fours), std::min(ceil_div(inputs, 4 * teams), fours),
             // The outputs that a thread stores.
             ceil_div<int64_t>(std::min<int64_t>(image_pixels, pixels), teams / 4)}};
  }

  Work work(const Convolution& conv) const {
    const double vector = 4.0 * double(size_of(conv.dtype));
    const double share = conv.filter.in_channels / (4.0 * teams);  // Of fours.
    const double steps = std::ceil(share), turns = std::ceil(steps / fours);
    const double loads = pixels + 4, finishing = 4.0 * pixels / teams;
    Work work;
    work.code_instructions =
        fours * (21 * pixels + loads * (3.4 + widening_of(conv) / 4 + guard_of()));
    work.instructions = 35 + 1.6 * pixels + steps / fours * work.code_instructions +
                        (turns * fours - steps) * loads * 3.4 + finishing * (2 * teams + 30);
    work.near_bytes = share * (pixels * vector * 0.6 + 900.0 / slices) + 49 * pixels;
    work.far_bytes =
        share * (0.43 * pixels * vector / slices + 4.6 * std::max(vector, 32.0 / slices));
    work.round_trips = round_trips(0.3 + 1.18 * turns, turns, turns);
    work.registers = 30 + 5 * pixels + fours * loads * vector / 4;
    return work;
  }
};

}  // namespace

void add_dense_deep(GpuBackend& backend) {
  add_family<DenseDeep>(backend, "dense_deep", {DENSE_DEEP_VARIANTS(VARIANT)});
  add_gated_family<DenseDeep>(backend, "dense_deep", {DENSE_DEEP_GATED_VARIANTS(VARIANT)});
}

}  // namespace mtlconv::gpu
