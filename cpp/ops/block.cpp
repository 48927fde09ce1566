#include "ops/block.h"

namespace mtlconv::detail {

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
    if (i > 0 &&
        (layers[i - 1].has_residual || layer(i - 1).output().shape != layer(i).inputs()[0].shape)) {
      refuse("block", "layer ", i, " does not follow the one before it");
    }
  }
  if (std::min({residual_zeros.before, residual_zeros.after, residual_channels() - 1}) < 0)
    refuse("block", "its residual does not fit its result");
}

std::vector<Operand> Block::inputs() const {
  std::vector<Operand> all = {layer(0).inputs()[0]};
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
  for (std::size_t i = 0; i < layers.size(); ++i) {
    for (const std::int64_t number : layer(i).signature()) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace mtlconv::detail
