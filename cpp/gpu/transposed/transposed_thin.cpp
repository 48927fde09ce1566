#include "gpu/transposed/gather.h"

namespace mtlconv::gpu {

#include "shaders/transposed/transposed_thin.h"

namespace {

class TransposedThin : public ConvolutionShader {
 public:
  TransposedThin(const char* variant, int stride, int outputs, int rows)
      : ConvolutionShader("transposed_thin", variant),
        stride_(stride),
        outputs_(outputs),
        rows_(rows) {}

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    return filter.transposed && filter.groups == 1 && filter.out_channels == outputs_ &&
           has_plain_stride(filter, stride_) && conv.output_slice.is_dense() && has_headroom(conv);
  }

  Packing packing(const Convolution&) const override { return Packing::thin; }

  Launch launch(const Convolution& conv, int threads, int) const override {
    auto p = params_for<TransposedThinParams>(conv);
    p.first = tile_positions(p.conv, rows_, 1);

    const double size = double(size_of(conv.dtype)), run = stride_ * stride_ * outputs_;
    const double steps = double(packed_shape(Packing::thin, conv.filter).rows) / 4;
    const double widening = conv.dtype == DType::float16 ? 4 : 0;
    const double pixel_bytes = 1.3 * line_bytes(conv.filter.in_channels * size);
    Work work;
    work.code_instructions = 15 + rows_ * (8 + widening) + run * (rows_ * 4 + 2 + widening);
    work.instructions = 80 + steps * work.code_instructions + rows_ * run * 18;
    work.near_bytes = steps * (rows_ * pixel_bytes * (p.conv.aligned_inputs ? 1 : 4) + run * 4) +
                      rows_ * run * stride_ * outputs_ * size;
    work.far_bytes = rows_ * (2 * conv.filter.in_channels + run) * size;
    work.round_trips = 2 + steps * 0.28;
    work.registers = 32 + rows_ * (run + 4);
    return {bytes_of(p), groups_for_tiles(p.conv, 1, threads), work,
            position_paths(p.conv, rows_, 1)};
  }

 private:
  int stride_, outputs_, rows_;
};

}  // namespace

void add_transposed_thin(GpuBackend& backend) {
#define ADD(name, ...) backend.add<TransposedThin>(#name, __VA_ARGS__);
  TRANSPOSED_THIN_VARIANTS(ADD)
#undef ADD
}

}  // namespace mtlconv::gpu
