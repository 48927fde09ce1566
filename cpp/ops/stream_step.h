// One step of a 1-D stream. Its inputs are the history and a chunk. Frames are numbered from the
// chunk's first, so the history's are negative, and any that neither holds are zeros.
//
// The history is a ring, (batch, 2 * length, channels). A step reads only its older half, and so
// can also store the chunk's last frames in the other, in the same launch.
#pragma once

#include "ops/convolution.h"

namespace mtlconv::detail {

struct StreamStep final : Operation {
  enum class Gives {
    outputs,  // Of the filter, with a convolution's constants.
    frames,   // For a convolution to read.
  };

  Gives gives = Gives::outputs;
  Filter filter;
  bool channels_first = false;  // In the chunk and the result.
  int length = 1, kept = 0;     // The most frames of history, and those that there are.
  int head = 0;                 // Where the next frame is stored.
  int frames = 0;               // Of the chunk.
  // What it gives. With a count of 0 its result is the history, and it only stores there.
  // `first` is a frame; or if a transposed filter gives outputs, an output, from frame 0's first.
  int first = 0, count = 0;
  int spacing = 1;  // From one frame that it gives to the next.

  int stored() const { return std::min(frames, length); }
  int place_of(std::int64_t frame) const { return int((head + frame + 2 * length) % (2 * length)); }
  int channels() const { return gives == Gives::frames ? filter.in_channels : filter.out_channels; }
  // Its filter, on no input in particular.
  Convolution convolution() const;

  std::unique_ptr<Operation> clone() const override { return std::make_unique<StreamStep>(*this); }
  void validate() const override;
  std::vector<Operand> inputs() const override;
  Operand output() const override;
  double multiplies() const override;
  Constants random_constants() const override { return convolution().random_constants(); }
  // NaN stands for the frames of the history that it leaves alone.
  Doubles reference(const std::vector<Doubles>& inputs, const Constants& weights) const override;
  std::vector<std::int64_t> signature() const override;
  Paths paths() const override;
  bool shrink(const Shrinker& shrinker) override;
};

}  // namespace mtlconv::detail
