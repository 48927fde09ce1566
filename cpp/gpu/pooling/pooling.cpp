// The host's half of shaders/pooling/pooling.metal.
#include "ops/pooling.h"

#include "gpu/tiled_shader.h"

namespace mtlconv::gpu {

#include "shaders/pooling/pooling.h"

namespace {

struct PoolingVariant {
  PoolingMethod method;
  int channels, rows, columns, size, stride;
};

class PoolingShader final : public TiledShader {
 public:
  PoolingShader(const char* kernel, Platforms platforms, PoolingVariant variant)
      : TiledShader(typeid(Pooling), "pooling", kernel, platforms), v_(variant) {}

  std::string entry(const Operation& op) const override {
    return (op.as<Pooling>().kind == Pooling::Kind::max ? "max_" : "average_") + Shader::entry(op);
  }

 private:
  bool takes(const Pooling::Side& side, int least_size) const {
    if (v_.method == PoolingMethod::general) return true;
    const auto& [w, inputs, outputs, before, after] = side;
    const bool all_reach_in = before < w.size && (outputs - 1) * w.stride < before + inputs;
    // A short tile's taps go further than any window.
    const bool has_room = before + inputs + w.size < kElementLimit - 64;
    return w.dilation == 1 && all_reach_in && has_room && w.stride == v_.stride &&
           (v_.method == PoolingMethod::square ? w.size == v_.size : w.size >= least_size);
  }

  static PoolingAxis axis(const Pooling::Side& side, int tile, bool counts_padding) {
    const auto& [w, inputs, outputs, before, after] = side;
    return {divisor(ceil_div(outputs, tile)),
            divisor(w.dilation),
            w.size,
            w.stride,
            before,
            inputs,
            outputs,
            counts_padding ? -before : 0,
            counts_padding ? inputs + after : inputs};
  }

  std::optional<Launch> launch(const Operation& op) const override {
    const auto& pool = op.as<Pooling>();
    if (pool.channels % v_.channels || !takes(pool.rows, 1) || !takes(pool.columns, 4)) return {};
    const bool counts_padding = pool.kind == Pooling::Kind::padded_average;
    const PoolingParams p = {0,
                             uint(pool.batch),
                             uint(pool.channels),
                             divisor(pool.channels / v_.channels),
                             axis(pool.rows, v_.rows, counts_padding),
                             axis(pool.columns, v_.columns, counts_padding)};
    Launch launch = {bytes_of(p),
                     pool.batch * p.rows.tiles.value * p.columns.tiles.value * p.blocks.value,
                     {Binding::input(0), Binding::output()}};

    const bool is_square = v_.method == PoolingMethod::square;
    const int width = p.columns.size,
              looped = v_.method == PoolingMethod::sliding ? width - 5 : width;
    launch.paths = {tiling(p.rows.outputs, v_.rows), tiling(p.columns.outputs, v_.columns),
                    looped < 0, tiling(std::max(looped, 0), 4), p.blocks.value > 1};

    const double lines =
        std::min<double>((v_.rows - 1.) * p.rows.stride + p.rows.size, p.rows.inputs);
    const double turns = std::ceil(std::max(looped, 0) / 4.);
    const double across = is_square ? width : 4 * turns + 8 * (v_.columns > 1);
    const double outputs = v_.rows * v_.columns * v_.channels;
    launch.work.instructions =
        60 + 3 * outputs + lines * (across * (4 + 2 * v_.channels) + outputs * !is_square);
    launch.work.near_bytes = lines * across * v_.channels * size_of(op.dtype);
    launch.work.round_trips = is_square ? 1 : lines * (turns + (v_.columns > 1)) / 2;
    launch.work.registers = 32 + outputs;
    return launch;
  }

  PoolingVariant v_;
};

}  // namespace

void add_pooling(GpuBackend& backend) {
  using float4 = float[4];
#define ADD_VARIANT(name, platforms, method, V, ...)      \
  backend.add<PoolingShader>(#name, Platforms::platforms, \
                             PoolingVariant{PoolingMethod::method, sizeof(V) / 4, __VA_ARGS__});
  POOLING_VARIANTS(ADD_VARIANT)
#undef ADD_VARIANT
}

}  // namespace mtlconv::gpu
