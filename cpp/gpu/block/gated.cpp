#include "gpu/block/gated.h"

#include "ops/block.h"

namespace mtlconv::gpu {
namespace {

class Gated final : public Shader {
 public:
  explicit Gated(std::shared_ptr<const ConvolutionShader> layer)
      : Shader(typeid(Block), layer->family, layer->name, layer->needs), layer_(std::move(layer)) {}

  void offer(const Operation& op, Choices& choices) const override {
    const auto conv = layer_of(op);
    if (!conv) return;
    Choices own;
    layer_->offer(*conv, own);
    for (Choice choice : own) {
      if (layer_->images_per_step(*conv, choice.threads, choice.splits) < op.batch) continue;
      // Multiplying lengthens each step.
      choice.kernel = this, choice.seconds *= 1.15;
      choices.push_back(choice);
    }
  }

  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& weights,
                                     const Choice& choice, Encoder& encoder) const override {
    return layer_->pack(*layer_of(op), weights, choice, encoder);
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override {
    Program plain, program;
    plain.append(layer_->program(*layer_of(op), choice, packed),
                 {Binding::input(0), Binding::input(2)}, Binding::output());
    for (const std::size_t bytes : plain.scratch()) program.add_scratch(bytes);
    for (Step step : plain.steps()) {
      if (program.steps().empty()) {
        step.bindings.resize(6);
        // With no buffer to spare, partial sums take the place of y.
        if (choice.splits > 1) step.bindings[4] = step.bindings[5];
        step.bindings[5] = Binding::input(1);
      }
      step.continues = false;
      program.add(std::move(step));
    }
    return program;
  }

  std::optional<Paths> paths(const Operation& op, const Choice& choice) const override {
    const auto conv = layer_of(op);
    return conv ? layer_->paths(*conv, choice) : std::nullopt;
  }

 private:
  static std::optional<Convolution> layer_of(const Operation& op) {
    const auto& block = op.as<Block>();
    if (!block.has_gates || block.layers.size() > 1 || !block.input_slices[1].is_dense() ||
        !block.residual_zeros.is_dense()) {
      return {};
    }
    Convolution conv = block.layer(0);
    conv.input_slices[1] = block.input_slices[2];
    return conv.is_pointwise() ? std::optional(conv) : std::nullopt;
  }

  const std::shared_ptr<const ConvolutionShader> layer_;
};

}  // namespace

void add_gated(GpuBackend& backend, std::shared_ptr<ConvolutionShader> layer) {
  layer->backend = &backend;
  backend.add<Gated>(layer);
}

}  // namespace mtlconv::gpu
