#include "gpu/dense/winograd_shader.h"

#include <utility>

namespace mtlconv::gpu {
namespace {

// With fewer channels in a group the transforms outweigh the saving.
constexpr int kWinogradChannels = 16;
constexpr double kWinogradWeightBytes = 256e6;
constexpr double kSecondsForWeight = 4e-9;  // To transform and upload it.

// At stride 1 a transposed convolution is a forward one with its taps reversed.
Convolution as_forward(Convolution conv) {
  if (!std::exchange(conv.filter.transposed, false)) return conv;
  conv.pad_front = int(conv.filter.planes.span() - 1 - conv.pad_front);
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

// As [plane][input][tap of the plane][output], and reversed for a transposed filter.
std::vector<float> forward_taps(const Filter& filter, const std::vector<float>& given) {
  const int64_t inputs = filter.group_inputs(), outputs = filter.out_channels;
  const int count = filter.taps(), in_plane = count / filter.planes.size;
  std::vector<float> taps(given.size());
  CopyProgress progress;
  // A transposition, in strips that stay in the cache.
  for (int64_t strip = 0; strip < outputs; strip += 16) {
    progress.add(16 * count * inputs);
    for (int tap = 0; tap < count; ++tap) {
      const float* from = &given[(filter.transposed ? count - 1 - tap : tap) * inputs];
      for (int64_t i = 0; i < inputs; ++i) {
        for (int64_t o = strip; o < std::min(strip + 16, outputs); ++o) {
          taps[((tap / in_plane * inputs + i) * in_plane + tap % in_plane) * outputs + o] =
              from[o * count * inputs + i];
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
  const int64_t inputs = product_depth(filter), outputs = filter.group_outputs();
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
    const float* const own = &taps[i * kTapsAlong * kTapsAlong * all];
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

}  // namespace

void WinogradShader::offer(const Operation& op, Choices& choices) const {
  const auto& conv = op.as<Convolution>();
  if (!can_run(conv)) return;
  const double total = seconds(conv) + smooth_seconds(*this, conv, Smoothing::swishes);
  // No other family's packing is negative.
  Choice choice = {this, total, -order(), needs.threads};
  choice.packing_seconds = kSecondsForWeight * packed_weights(conv.filter);
  choices.push_back(choice);
}

std::shared_ptr<const Packed> WinogradShader::pack(const Operation& op, const Constants& constants,
                                                   const Choice&, Encoder& encoder) const {
  const Filter& filter = op.as<Convolution>().filter;
  const std::vector<float> taps = forward_taps(filter, constants[kTaps]);
  const auto transform = form_.taps == 3 ? transformed_taps<3> : transformed_taps<5>;
  auto packed = std::make_shared<Packed>();
  packed->buffers = {encoder.constant(taps),
                     encoder.constant(pack_bias(Packing::matrices, constants)),
                     encoder.constant(reordered(filter, transform(filter, form_.size, taps)))};
  return packed;
}

std::optional<Paths> WinogradShader::paths(const Operation& op, const Choice&) const {
  const auto& conv = op.as<Convolution>();
  if (!can_run(conv)) return {};
  Paths taken = own_paths(conv);
  taken.push_back(tiling(conv.out_height, int64_t{form_.size} * conv.filter.rows.dilation));
  taken.push_back(tiling(conv.out_width, int64_t{form_.size} * conv.filter.columns.dilation));
  return taken;
}

bool WinogradShader::can_run(const Convolution& given) const {
  const Filter& filter = given.filter;
  if (!given.has_form(operands_) || (filter.transposed && filter.planes.stride > 1)) return false;
  if (given.places || filter.precision == Precision::strict || !given.residual_has_y_pitch())
    return false;
  for (const Window& window : {filter.rows, filter.columns}) {
    if (window.size != form_.taps || window.stride != 1) return false;
  }
  const int64_t inputs = product_depth(filter), outputs = filter.group_outputs();
  if (std::min<int64_t>(filter.group_inputs(), outputs) < kWinogradChannels || !has_headroom(given))
    return false;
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
         packed_weights(filter) * sizeof(float) <= kWinogradWeightBytes;
}

int64_t WinogradShader::tiles_along(int outputs, const Window& window) const {
  const int64_t span = int64_t{form_.size} * window.dilation;
  return outputs / span * window.dilation + std::min<int64_t>(outputs % span, window.dilation);
}

int64_t WinogradShader::tiles_in(const Convolution& conv) const {
  return conv.batch * conv.out_depth * tiles_along(conv.out_height, conv.filter.rows) *
         tiles_along(conv.out_width, conv.filter.columns);
}

int64_t WinogradShader::tile_bytes(const Convolution& conv, int64_t channels) const {
  return int64_t{sizeof(float)} * points_ * conv.filter.groups * channel_pitch(channels);
}

WinogradParams WinogradShader::params(const Convolution& conv) const {
  const Filter& filter = conv.filter;
  auto p = params_for<WinogradParams>(
      as_forward(first_pass(conv, Smoothing::swishes, backend->limits())), Packing::matrices);
  p.conv.plane_inputs = divisor(std::exchange(p.conv.group_inputs, product_depth(filter)));
  p.conv.weights_pitch = filter.out_channels;
  p.conv.rows.tiles = divisor(tiles_along(conv.out_height, filter.rows));
  p.conv.columns.tiles = divisor(tiles_along(conv.out_width, filter.columns));
  p.row_grids = divisor(filter.rows.dilation);
  p.column_grids = divisor(filter.columns.dilation);
  return p;
}

}  // namespace mtlconv::gpu
