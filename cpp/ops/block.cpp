#include "ops/block.h"

namespace mtlconv::detail {

namespace {

// The last layer gets `fewer` outputs on an axis, and each layer keeps its padding.
void crop(Block& block, bool rows, std::int64_t fewer) {
  for (auto conv = block.layers.rbegin(); conv != block.layers.rend(); ++conv) {
    (rows ? conv->out_height : conv->out_width) -= int(fewer);
    int& inputs = rows ? conv->in_height : conv->in_width;
    fewer *= (rows ? conv->filter.rows : conv->filter.columns).stride;
    inputs -= int(fewer = std::min<std::int64_t>(fewer, inputs));
  }
}

// Of the value before layer `index`, and of those that plain depthwise layers make of it.
void set_channels(Block& block, std::size_t index, int channels) {
  if (index > 0) block.layers[index - 1].filter.out_channels = channels;
  for (; index < block.layers.size(); ++index) {
    Filter& filter = block.layers[index].filter;
    const bool keeps =
        filter.groups > 1 && filter.groups == filter.out_channels && filter.depthwise();
    filter.in_channels = channels;
    if (!keeps) return;
    filter.groups = filter.out_channels = channels;
  }
}

}  // namespace

Convolution Block::layer(std::size_t index) const {
  Convolution conv = layers[index];
  conv.dtype = dtype, conv.batch = batch;
  conv.input_slices[0] = index == 0 ? input_slices[0] : Slice();
  conv.input_slices[1] = conv.output_slice = index + 1 == layers.size() ? output_slice : Slice();
  return conv;
}

void Block::validate() const {
  if (layers.empty() || layers.size() > kMostLayers)
    refuse("block", "it must have 1 to ", kMostLayers, " layers");
  for (std::size_t i = 0; i < layers.size(); ++i) {
    layer(i).validate();
    if (!layers[i].has_form(Form::images)) refuse("block", "its layers must be of images");
    if (i > 0 &&
        (layers[i - 1].has_residual || layer(i - 1).output().shape != layer(i).inputs()[0].shape)) {
      refuse("block", "layer ", i, " does not follow the one before it");
    }
  }
  if (averaged < 0 ||
      (averaged > 0 && (has_gates || layers[0].in_height > 1 || layers[0].in_width > 1)))
    refuse("block", "a mean must be a single pixel, and have no gates");
  if (std::min({residual_zeros.before, residual_zeros.after, residual_channels() - 1}) < 0)
    refuse("block", "its residual does not fit its result");
}

std::vector<Operand> Block::inputs() const {
  std::vector<Operand> all = {layer(0).inputs()[0]};
  if (averaged > 0) all[0].shape[2] = averaged;
  if (has_gates) all.push_back({{batch, layers[0].filter.in_channels}, dtype});
  if (has_residual()) all.emplace_back(output()).shape.back() = residual_channels();
  return all;
}

double Block::multiplies() const {
  double total = 0;
  for (std::size_t i = 0; i < layers.size(); ++i) total += layer(i).multiplies();
  return total;
}

Constants Block::random_constants() const {
  Constants all;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (auto& values : layer(i).random_constants()) all.push_back(std::move(values));
  }
  return all;
}

Doubles Block::reference(const std::vector<Doubles>& inputs, const Constants& weights) const {
  Doubles x = inputs[0], residual;
  const std::size_t channels = layers[0].filter.in_channels, image = x.size() / batch;
  if (averaged > 0) {
    x.assign(batch * channels, 0);
    for (std::size_t i = 0; i < inputs[0].size(); ++i)
      x[i / image * channels + i % channels] += inputs[0][i] / double(averaged);
  }
  for (std::size_t i = 0; has_gates && i < x.size(); ++i)
    x[i] *= inputs[1][i / image * channels + i % channels];
  if (has_residual()) {
    const Doubles& given = inputs[residual_input()];
    const std::size_t width = residual_channels();
    residual.resize(element_count(output().shape));
    for (std::size_t i = 0; i < given.size(); ++i)
      residual[i / width * residual_zeros.pitch(width) + residual_zeros.before + i % width] =
          given[i];
  }
  for (std::size_t i = 0; i < layers.size(); ++i)
    x = layer(i).reference({x, residual}, layer_constants(weights, i));
  return x;
}

std::vector<std::int64_t> Block::signature() const {
  std::vector<std::int64_t> numbers = {has_gates, residual_zeros.before, residual_zeros.after};
  if (averaged > 0) numbers.push_back(averaged);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const std::int64_t number : layer(i).signature()) numbers.push_back(number);
  }
  return numbers;
}

// The mean of many random values is nearly 0, and would hide the first layer's weights.
void Block::sharpen(std::vector<float>& x) const {
  const std::size_t channels = layers[0].filter.in_channels, image = x.size() / batch;
  for (std::size_t i = 0; averaged > 1 && i < x.size(); ++i) {
    const std::size_t pixel = i % image / channels, first = i - pixel * channels;
    if (pixel > 0) x[i] += x[first] * 2 * float(pixel) / float(averaged);
  }
}

Paths Block::paths() const {
  Paths all = {has_gates, averaged > 0, residual_zeros.before > 0, residual_zeros.after > 0};
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const std::int64_t path : layer(i).paths()) all.push_back(path);
  }
  return all;
}

bool Block::shrink(const Shrinker& shrinker) {
  for (Convolution& conv : layers) conv.filter.tame_bounds();
  bool smaller = shrinker.halve(*this, &Block::averaged);
  for (const bool rows : {true, false}) {
    const int size = rows ? layers.back().out_height : layers.back().out_width;
    smaller |= shrinker.halve(
        *this, size, 1, [=](Block& other, std::int64_t count) { crop(other, rows, size - count); });
  }
  for (std::size_t i = 0; i <= layers.size(); ++i) {
    if (i > 0 && layers[i - 1].filter.groups > 1) continue;
    const int channels = i > 0 ? layers[i - 1].filter.out_channels : layers[0].filter.in_channels;
    smaller |= shrinker.halve(*this, channels, 8, [=](Block& other, std::int64_t count) {
      set_channels(other, i, int(count));
    });
  }
  return smaller;
}

}  // namespace mtlconv::detail
