// What the host halves of Winograd's method share: its forms, the layers that it takes, its tiles
// and its weights.
#pragma once

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {

#include "shaders/dense/winograd_params.h"

// F(size x size, taps x taps).
struct WinogradForm {
  const char* name;
  int size, taps;
  int most_inputs;  // Rounding errors grow with the root of the depth, and with the points.
};
inline constexpr WinogradForm kWinograd3 = {"winograd3", 3, 3, 4096},
                              kWinograd4 = {"winograd4", 4, 3, 1024},
                              kWinograd5x5 = {"winograd3_5x5", 3, 5, 512};

inline constexpr double kWinogradScratchBytes = 64e6;

// To the products, a volume's planes of taps are further input channels.
inline int product_depth(const Filter& filter) {
  return filter.planes.size * filter.group_inputs();
}

class WinogradShader : public Shader {
 public:
  WinogradShader(const char* stem, const std::string& kernel, WinogradForm form, Needs asks,
                 Form operands = Form::images)
      : Shader(typeid(Convolution), stem, kernel, asks),
        form_(form),
        side_(form.size + form.taps - 1),
        points_(side_ * side_),
        operands_(operands) {}

  void offer(const Operation& op, Choices& choices) const final;
  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& constants, const Choice&,
                                     Encoder& encoder) const final;
  std::optional<Paths> paths(const Operation& op, const Choice&) const final;
  bool branches_on_nan() const final { return true; }

 protected:
  // The packed buffer after the plain taps and the bias.
  static constexpr int kTransformed = 2;

  // For a convolution that it can run.
  virtual double seconds(const Convolution& conv) const = 0;
  virtual Paths own_paths(const Convolution& conv) const = 0;
  // From [point][group][input][output], each padded to channel_pitch(), to the order that it reads,
  // and a positive number for that order.
  virtual std::vector<float> reordered(const Filter&, std::vector<float> weights) const = 0;
  virtual int order() const = 0;
  // How many that makes, with its padding.
  virtual double packed_weights(const Filter& filter) const = 0;
  virtual bool can_run(const Convolution& conv) const;

  int64_t tiles_in(const Convolution& conv) const;
  // Of a tile's points or products, with so many channels in a group.
  int64_t tile_bytes(const Convolution& conv, int64_t channels) const;
  // All but the share of a launch.
  WinogradParams params(const Convolution& conv) const;

  const WinogradForm form_;
  const int side_, points_;

 private:
  const Form operands_;
  int64_t tiles_along(int outputs, const Window& window) const;
};

}  // namespace mtlconv::gpu
