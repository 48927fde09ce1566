// The host's half of shaders/resize/resize.metal.
#include "ops/resize.h"

#include "gpu/tiled_shader.h"

namespace mtlconv::gpu {

#include "shaders/resize/resize.h"

namespace {

class ResizeShader final : public TiledShader {
 public:
  ResizeShader(const char* kernel, bool linear, bool aligned, int lines, int rows)
      : TiledShader(typeid(Resize), "resize", kernel),
        linear_(linear),
        aligned_(aligned),
        lines_(lines),
        rows_(rows) {}

 private:
  std::optional<Launch> launch(const Operation& op) const override {
    Resize r = op.as<Resize>();
    if (r.linear != linear_ || (aligned_ && r.channels % 4)) return {};
    // One column lies in memory as one row does, which gives a gather of few channels long lines.
    const bool turns = r.in_width == 1 && r.out_width == 1 && r.channels < 64;
    if (turns) std::swap(r.in_height, r.in_width), std::swap(r.out_height, r.out_width);
    // Where lines skip rows, loading more than a pair would waste bandwidth.
    if (linear_ && rows_ > 2 && r.in_height > 2 * r.out_height) return {};

    const int64_t length = r.out_width * r.channels, blocks = ceil_div<int64_t>(length, 4);
    const ResizeParams p = {0,
                            uint(r.batch * r.out_height),
                            uint(length),
                            uint(r.in_width * r.channels),
                            uint(r.in_height),
                            divisor(blocks),
                            divisor(r.channels),
                            divisor(r.out_height)};
    Launch launch = {bytes_of(p),
                     ceil_div<int64_t>(p.lines, lines_) * blocks,
                     {Binding::input(0), Binding::output()},
                     {turns, !turns}};
    launch.paths = {turns, tiling(length, 4), tiling(p.lines, lines_), r.out_height > r.in_height,
                    linear_ && r.in_height >= rows_};

    const double lines = std::min<double>(lines_, p.lines);
    // A trip loads some rows, and makes at least one line, all of one image.
    const double pairs = (lines - 1) * r.in_height / r.out_height + 1;
    const double trips =
        linear_ ? std::min(std::max(std::ceil(pairs / (rows_ - 1)), lines / r.out_height), lines)
                : 1;
    const double loads = linear_ ? 2 * trips * rows_ : lines;
    launch.work.instructions = (aligned_ ? 40 : 80) + 30 * lines + loads * (aligned_ ? 12 : 18);
    launch.work.near_bytes = loads * 4 * size_of(op.dtype);
    launch.work.round_trips = 1 + trips;
    launch.work.registers = 40;
    return launch;
  }

  bool linear_, aligned_;
  int lines_, rows_;
};

}  // namespace

void add_resize(GpuBackend& backend) {
#define ADD_VARIANT(name, ...) backend.add<ResizeShader>(#name, __VA_ARGS__);
  RESIZE_VARIANTS(ADD_VARIANT)
#undef ADD_VARIANT
}

}  // namespace mtlconv::gpu
