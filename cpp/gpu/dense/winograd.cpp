// Winograd's method for 3x3 and 5x5 filters at stride 1: the transforms of
// shaders/dense/winograd_tiles.h around a float32 MatMul, on a chunk of the tiles at a time.
#include <cmath>
#include <utility>

#include "base/report.h"
#include "gpu/convolution/kernel.h"
#include "ops/matmul.h"

namespace mtlconv::gpu {

#include "shaders/dense/winograd_inputs.h"
#include "shaders/dense/winograd_outputs.h"

namespace {

// With fewer channels in a group the transforms outweigh the saving.
constexpr int kWinogradChannels = 16;
constexpr double kWinogradWeightBytes = 256e6, kWinogradScratchBytes = 64e6;
// Within that bound a chunk's scratch follows the GPU's size, as its last cache does, but a chunk
// needs enough tiles to pay for reading all the weights.
constexpr double kScratchForCore = 0.5e6, kFewestTiles = 256;
constexpr double kSecondsForWeight = 4e-9;  // To transform and upload it.

// At stride 1 a transposed convolution is a forward one with its taps reversed.
Convolution as_forward(Convolution conv) {
  if (!std::exchange(conv.filter.transposed, false)) return conv;
  conv.pad_top = int(conv.filter.rows.span() - 1 - conv.pad_top);
  conv.pad_left = int(conv.filter.columns.span() - 1 - conv.pad_left);
  return conv;
}

// For each of an axis's `count` points, the factors of the taps in its weight.
std::vector<Doubles> weight_transform(int count, int taps) {
  const double a = WINOGRAD_NEAR(count), b = WINOGRAD_FAR(count);
  const double c = count == 7 ? WINOGRAD_MIDDLE : 0;
  Doubles points = {a, -a, b, -b, c, -c};
  points.resize(count - 1);
  std::vector<Doubles> rows;
  for (const double point : points) {
    double scale = 1;
    for (const double other : points) scale /= other == point ? 1 : point - other;
    rows.emplace_back();
    for (int tap = 0; tap < taps; ++tap, scale *= point) rows.back().push_back(scale);
  }
  rows.emplace(rows.begin() + 4, taps)->back() = 1;  // Infinity.
  return rows;
}

// As [input][tap][output], and reversed for a transposed filter.
std::vector<float> forward_taps(const Filter& filter, const std::vector<float>& given) {
  const int64_t inputs = filter.group_inputs(), outputs = filter.out_channels;
  const int count = filter.taps();
  std::vector<float> taps(given.size());
  CopyProgress progress;
  // A transposition, in strips that stay in the cache.
  for (int64_t strip = 0; strip < outputs; strip += 16) {
    progress.add(16 * count * inputs);
    for (int tap = 0; tap < count; ++tap) {
      const float* from = &given[(filter.transposed ? count - 1 - tap : tap) * inputs];
      for (int64_t i = 0; i < inputs; ++i) {
        for (int64_t o = strip; o < std::min(strip + 16, outputs); ++o) {
          taps[(i * count + tap) * outputs + o] = from[o * count * inputs + i];
        }
      }
    }
  }
  return taps;
}

// From those to [point][group][input][output], in float64 with one rounding.
template <int kTapsAlong>
std::vector<float> transformed_taps(const Filter& filter, int size,
                                    const std::vector<float>& taps) {
  const auto factors = weight_transform(size + kTapsAlong - 1, kTapsAlong);
  const int64_t inputs = filter.group_inputs(), outputs = filter.group_outputs();
  const int64_t all = filter.out_channels, pitch = channel_pitch(outputs);
  const int64_t matrix = channel_pitch(inputs) * pitch;
  const auto combined = [](const Doubles& by, const auto* first, int64_t apart) {
    double sum = 0;
    for (int tap = 0; tap < kTapsAlong; ++tap) sum += by[tap] * first[tap * apart];
    return sum;
  };
  std::vector<float> weights(factors.size() * factors.size() * filter.groups * matrix);
  Doubles row(kTapsAlong * all);
  CopyProgress progress;
  for (int64_t i = 0; i < inputs; ++i) {
    progress.add(int64_t(factors.size() * factors.size()) * all);
    const float* const own = &taps[i * filter.taps() * all];
    int64_t place = i * pitch;
    for (const Doubles& down : factors) {
      for (int64_t k = 0; k < kTapsAlong * all; ++k) {
        row[k] = combined(down, own + k, kTapsAlong * all);
      }
      for (const Doubles& across : factors) {
        for (int64_t first = 0; first < all; first += outputs, place += matrix) {
          for (int64_t o = 0; o < outputs; ++o) {
            weights[place + o] = float(combined(across, &row[first + o], all));
          }
        }
      }
    }
  }
  return weights;
}

// F(size x size, taps x taps).
struct WinogradForm {
  const char* name;
  int size, taps;
  int most_inputs;  // Rounding errors grow with the root of the depth, and with the points.
};
constexpr WinogradForm kWinograd3 = {"winograd3", 3, 3, 4096},
                       kWinograd4 = {"winograd4", 4, 3, 1024},
                       kWinograd5x5 = {"winograd3_5x5", 3, 5, 512};

class Winograd final : public Shader {
 public:
  Winograd(const std::string& kernel, WinogradForm form, const Shader* product)
      : Shader(typeid(Convolution), "winograd", kernel, product->needs),
        form_(form),
        side_(form.size + form.taps - 1),
        points_(side_ * side_),
        product_(*product) {}

  int build(const Operation& op) const override {
    transform("inputs", op);
    transform("outputs", op);
    return product_.build(MatMul());
  }

  void offer(const Operation& op, Choices& choices) const override {
    const auto& conv = op.as<Convolution>();
    if (!can_run(conv)) return;
    const double total =
        total_seconds(conv, chunk_of(conv)) + smooth_seconds(*this, conv, Smoothing::swishes);
    // No other family's packing is negative.
    Choice choice = {this, total, -form_.size, needs.threads};
    choice.packing_seconds =
        kSecondsForWeight * points_ * conv.filter.out_channels * conv.filter.group_inputs();
    choices.push_back(choice);
  }

  std::optional<Paths> paths(const Operation& op, const Choice&) const override {
    const auto& conv = op.as<Convolution>();
    if (!can_run(conv)) return {};
    const Filter& filter = conv.filter;
    const int channels = std::min(filter.group_inputs(), filter.group_outputs());
    return Paths{tiling(conv.out_height, int64_t{form_.size} * filter.rows.dilation),
                 tiling(conv.out_width, int64_t{form_.size} * filter.columns.dilation),
                 tiles_in(conv) * channels > 128};  // Several threadgroups.
  }

  Delegated delegated(const Operation& op) const override {
    const auto& conv = op.as<Convolution>();
    const int64_t chunk = chunk_of(conv);
    // Several chunks may have both whole blocks and short ones, as an odd count of rows has.
    return {product_of(conv, chunk < tiles_in(conv) ? chunk | 1 : chunk).clone(),
            {&product_, 0, 0, needs.threads}};
  }

  bool branches_on_nan() const override { return true; }

  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& constants, const Choice&,
                                     Encoder& encoder) const override {
    const Filter& filter = op.as<Convolution>().filter;
    const std::vector<float> taps = forward_taps(filter, constants[kTaps]);
    auto packed = std::make_shared<Packed>();
    packed->buffers = {
        encoder.constant(taps), encoder.constant(pack_bias(Packing::matrices, constants)),
        encoder.constant((form_.taps == 3 ? transformed_taps<3>
                                          : transformed_taps<5>)(filter, form_.size, taps))};
    return packed;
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
    WinogradParams p = params(first_pass(conv, Smoothing::swishes, backend->limits()));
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
      program.append(product_.program(product_of(conv, count), {}, nullptr), {points, constants[2]},
                     products);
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

  bool can_run(const Convolution& given) const {
    const Filter& filter = given.filter;
    if (given.places || filter.precision == Precision::strict || !given.residual_has_y_pitch())
      return false;
    for (const Window& window : {filter.rows, filter.columns}) {
      if (window.size != form_.taps || window.stride != 1) return false;
    }
    const int64_t inputs = filter.group_inputs(), outputs = filter.group_outputs();
    if (std::min(inputs, outputs) < kWinogradChannels || !has_headroom(given)) return false;
    if (inputs > form_.most_inputs) return false;
    // A window of nothing but zeros must give exactly the bias, whatever else its tile holds.
    const Convolution conv = as_forward(given);
    const bool has_empty_windows =
        filter.padding_mode == PaddingMode::zeros &&
        (conv.pad_top >= filter.rows.span() || conv.out_height - conv.pad_top > conv.in_height ||
         conv.pad_left >= filter.columns.span() || conv.out_width - conv.pad_left > conv.in_width);
    const double largest = double(std::max(conv.image_inputs(), conv.image_outputs()));
    const double scratch = double(tile_bytes(conv, inputs) + tile_bytes(conv, outputs));
    return !has_empty_windows && scratch <= kWinogradScratchBytes &&
           double(conv.batch) * largest < kElementLimit &&
           double(tile_bytes(conv, outputs)) * double(channel_pitch(inputs)) <=
               kWinogradWeightBytes;
  }

  int64_t tiles_along(int outputs, const Window& window) const {
    const int64_t span = int64_t{form_.size} * window.dilation;
    return outputs / span * window.dilation + std::min<int64_t>(outputs % span, window.dilation);
  }

  int64_t tiles_in(const Convolution& conv) const {
    return conv.batch * tiles_along(conv.out_height, conv.filter.rows) *
           tiles_along(conv.out_width, conv.filter.columns);
  }

  // Of its points or products, with so many channels in a group.
  int64_t tile_bytes(const Convolution& conv, int64_t channels) const {
    return int64_t{sizeof(float)} * points_ * conv.filter.groups * channel_pitch(channels);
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

  WinogradParams params(const Convolution& conv) const {
    const Filter& filter = conv.filter;
    auto p = params_for<WinogradParams>(as_forward(conv), Packing::matrices);
    p.conv.weights_pitch = filter.out_channels;
    p.conv.rows.tiles = divisor(tiles_along(conv.out_height, filter.rows));
    p.conv.columns.tiles = divisor(tiles_along(conv.out_width, filter.columns));
    p.row_grids = divisor(filter.rows.dilation);
    p.column_grids = divisor(filter.columns.dilation);
    return p;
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

  double seconds(const Convolution& conv, int64_t tiles) const {
    Choices product;
    product_.offer(product_of(conv, tiles), product);
    return transform_seconds(conv, tiles, conv.filter.group_inputs()) + product.at(0).seconds +
           transform_seconds(conv, tiles, conv.filter.group_outputs());
  }

  double total_seconds(const Convolution& conv, int64_t chunk) const {
    const int64_t tiles = tiles_in(conv);
    return double(tiles / chunk) * seconds(conv, chunk) +
           (tiles % chunk != 0 ? seconds(conv, tiles % chunk) : 0);
  }

  const WinogradForm form_;
  const int side_, points_;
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
