// Winograd's method for 3x3 and 5x5 filters at stride 1: the transforms of
// shaders/dense/winograd_tiles.h around a float32 MatMul, on a chunk of the tiles at a time.
#include <cmath>
#include <utility>

#include "base/report.h"
#include "gpu/dense/winograd_shader.h"
#include "ops/matmul.h"

namespace mtlconv::gpu {

#include "shaders/dense/winograd_inputs.h"
#include "shaders/dense/winograd_outputs.h"

namespace {

// Within its bound a chunk's scratch follows the GPU's size, as its last cache does, but a chunk
// needs enough tiles to pay for reading all the weights.
constexpr double kScratchForCore = 0.5e6, kFewestTiles = 256;

class Winograd final : public WinogradShader {
 public:
  Winograd(const std::string& kernel, WinogradForm form, const Shader* product)
      : WinogradShader("winograd", kernel, form, product->needs), product_(*product) {}

  int build(const Operation& op) const override {
    transform("inputs", op);
    transform("outputs", op);
    return product_.build(MatMul());
  }

  Delegated delegated(const Operation& op) const override {
    const auto& conv = op.as<Convolution>();
    const int64_t chunk = chunk_of(conv);
    // Several chunks may have both whole blocks and short ones, as an odd count of rows has.
    return {product_of(conv, chunk < tiles_in(conv) ? chunk | 1 : chunk).clone(),
            {&product_, 0, 0, needs.threads}};
  }

  Program program(const Operation& op, const Choice&,
                  const std::shared_ptr<const Packed>& packed) const override {
    const auto& conv = op.as<Convolution>();
    const int64_t inputs = conv.filter.group_inputs(), outputs = conv.filter.group_outputs();
    const int64_t tiles = tiles_in(conv), chunk = chunk_of(conv);
    const Binding x = Binding::input(0), y = Binding::output();
    const Binding residual = conv.has_residual ? Binding::input(1) : Binding();
    const auto& constants = packed->buffers;
    Program program;
    const Binding points = program.add_scratch(chunk * tile_bytes(conv, inputs));
    const Binding products = program.add_scratch(chunk * tile_bytes(conv, outputs));
    WinogradParams p = params(conv);
    for (int64_t first = 0; first < tiles; first += chunk) {
      const int64_t count = std::min(chunk, tiles - first);
      p.first_tile = uint(first);
      p.tiles = divisor(count);
      const auto add = [&](const char* side, int64_t channels, std::vector<Binding> bindings) {
        p.channels = divisor(channel_pitch(channels));
        p.point_pitch = uint(conv.filter.groups * count * channel_pitch(channels));
        Step step =
            streaming_step(transform(side, op), std::move(bindings), bytes_of(p), p.point_pitch, 0);
        step.seconds = transform_seconds(conv, count, channels);
        program.add(std::move(step));
      };
      add("inputs", inputs, {x, points});
      program.append(product_.program(product_of(conv, count), {}, nullptr),
                     {points, constants[kTransformed]}, products);
      add("outputs", outputs, {x, constants[kTaps], constants[kBias], residual, y, products});
    }
    add_smooth_pass(program, *this, conv, Smoothing::swishes, y);
    return program;
  }

 private:
  std::shared_ptr<const Pipeline> transform(const char* side, const Operation& op) const {
    return backend->pipeline(join(family, '_', side),
                             join(form_.name, '_', side, type_of(op.dtype).suffix));
  }

  double seconds(const Convolution& conv) const override {
    return total_seconds(conv, chunk_of(conv));
  }

  Paths own_paths(const Convolution& conv) const override {
    const int channels = std::min(conv.filter.group_inputs(), conv.filter.group_outputs());
    return {tiles_in(conv) * channels > 128};  // Several threadgroups.
  }

  std::vector<float> reordered(const Filter&, std::vector<float> weights) const override {
    return weights;
  }
  int order() const override { return form_.size; }

  double packed_weights(const Filter& filter) const override {
    return 1. * points_ * filter.groups * double(channel_pitch(filter.group_inputs())) *
           double(channel_pitch(filter.group_outputs()));
  }

  // The tiles of every chunk but the last: as many as suit the scratch, or fewer that fill the
  // cores more evenly.
  int64_t chunk_of(const Convolution& conv) const {
    const double bytes = double(tile_bytes(conv, conv.filter.group_inputs()) +
                                tile_bytes(conv, conv.filter.group_outputs()));
    const double room = std::max(backend->machine.cores * kScratchForCore, kFewestTiles * bytes);
    const int64_t most = int64_t(std::min(room, kWinogradScratchBytes) / bytes);
    const int64_t tiles = tiles_in(conv), unit = round_up<int64_t>(most / 32 + 1, 64);
    if (tiles <= most || most < unit) return std::min(tiles, most);
    int64_t best = most / unit * unit;
    for (int64_t chunk = best - unit; chunk > most / 2; chunk -= unit) {
      if (total_seconds(conv, chunk) < total_seconds(conv, best)) best = chunk;
    }
    return best;
  }

  MatMul product_of(const Convolution& conv, int64_t tiles) const {
    MatMul product;
    product.batch = int64_t{points_} * conv.filter.groups;
    product.rows = tiles;
    product.depth = channel_pitch(conv.filter.group_inputs());
    product.columns = channel_pitch(conv.filter.group_outputs());
    return product;
  }

  double transform_seconds(const Convolution& conv, int64_t tiles, int64_t channels) const {
    const Machine& machine = backend->machine;
    const double threads = double(tiles * conv.filter.groups * channel_pitch(channels));
    const double bytes =
        double(points_ * sizeof(float) + form_.size * form_.size * size_of(conv.dtype));
    Work work;
    work.instructions = 100 + 12 * points_;
    work.near_bytes = work.far_bytes = bytes;
    work.round_trips = backend->limits().platform == Platforms::apple ? side_ : 1;
    work.registers = 28 + points_;
    return estimate_seconds(
        machine, {std::ceil(threads / 128), 128, 0, 0.95 * threads * bytes, DType::float32}, work);
  }

  double chunk_seconds(const Convolution& conv, int64_t tiles) const {
    Choices product;
    product_.offer(product_of(conv, tiles), product);
    return transform_seconds(conv, tiles, conv.filter.group_inputs()) + product.at(0).seconds +
           transform_seconds(conv, tiles, conv.filter.group_outputs());
  }

  double total_seconds(const Convolution& conv, int64_t chunk) const {
    const int64_t tiles = tiles_in(conv);
    return double(tiles / chunk) * chunk_seconds(conv, chunk) +
           (tiles % chunk != 0 ? chunk_seconds(conv, tiles % chunk) : 0);
  }

  const Shader& product_;
};

// With the block of a variant of matrix_product.
constexpr std::pair<WinogradForm, const char*> kWinogradVariants[] = {
    {kWinograd4, "64x64"},       {kWinograd4, "32x32"},      {kWinograd4, "128x32"},
    {kWinograd4, "32x128"},      {kWinograd4, "64x32"},      {kWinograd4, "32x32_lean"},
    {kWinograd4, "16x32"},       {kWinograd3, "64x64"},      {kWinograd3, "32x32"},
    {kWinograd3, "32x128"},      {kWinograd3, "32x32_lean"}, {kWinograd3, "16x32"},
    {kWinograd5x5, "64x64"},     {kWinograd5x5, "32x32"},    {kWinograd5x5, "32x128"},
    {kWinograd5x5, "32x32_lean"}};

}  // namespace

// After add_matmul(), whose kernels it uses.
void add_winograd(GpuBackend& backend) {
  MatMul aligned;
  aligned.depth = aligned.columns = 4;
  for (const auto& [form, block] : kWinogradVariants) {
    const std::string name = join(form.name, '_', block);
    const std::string product = join("matrix_product_", block);
    const auto found = std::find_if(
        backend.kernels.begin(), backend.kernels.end(),
        [&](const auto& each) { return each->name == product && each->paths(aligned, {}); });
    if (found != backend.kernels.end()) {
      backend.add<Winograd>(name, form, static_cast<const Shader*>(found->get()));
    } else if (backend.left_out.count(product)) {
      backend.left_out.insert(name);
    }
  }
}

}  // namespace mtlconv::gpu
