// One spatial axis of a problem, in a form that hides whether it is forward or transposed.
//
// The outputs of a transposed axis fall into `stride` phases, each a forward convolution with its
// own few taps; a forward axis is a single phase. Weights are packed phase by phase, each in the
// order of the inputs that it reads, and taps are numbered in that order.
#pragma once

#include "cpu/isa.h"

namespace mtlconv::cpu {

// Taps first_tap + t, for t below `taps`, read input + t * Axis::tap_step.
struct Reach {
  int first_tap = 0, taps = 0;
  Index input = 0;
};

// Outputs of one phase that use the same taps. Taps in zero padding are left out.
struct Segment : Reach {
  Index output = 0, count = 0;
  bool padded = false;  // Some inputs lie in padding of another mode: see Axis::source().
};

class Axis {
 public:
  static Axis planes(const Convolution& conv);
  static Axis rows(const Convolution& conv);
  static Axis columns(const Convolution& conv);

  // All the taps of an output's phase, including those that fall outside the input.
  Reach reach(Index output) const;
  // Appends to `segments` a partition of the outputs from `begin` up to `end`.
  void split(Index begin, Index end, std::vector<Segment>& segments) const;
  // No output up to this one has a tap beyond this position.
  Index furthest(Index output) const {
    return transposed_ ? (output + pad_) / window_.stride
                       : output * input_step - pad_ + window_.span() - 1;
  }
  // The input that holds the value at `position`, or -1 in zero padding.
  Index source(Index position) const {
    return position >= 0 && position < inputs_ ? position : padding_source(position);
  }
  int most_taps() const { return transposed_ ? phases_.most_taps() : window_.size; }  // In a phase.
  // About how many taps of all the outputs are not left out.
  double links(Index outputs) const;
  // The filter's own number for a packed tap.
  int filter_tap(int packed) const;

  // From one output of a phase to the next; and from one of its taps to the next, in the input.
  Index output_step = 1, input_step = 1, tap_step = 1;

 private:
  Axis(const Filter& filter, const Window& window, int inputs, int pad);
  Index padding_source(Index position) const;

  Window window_;
  bool transposed_;
  PaddingMode mode_;
  Index inputs_, pad_;
  Phases phases_;
};

}  // namespace mtlconv::cpu
