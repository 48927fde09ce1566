// Folds a window of any size, a few taps at a time.
#pragma once

#include "cpu/isa.h"

namespace mtlconv::cpu {

struct Steps {
  Index count = 1, step = 0;
};

// As Isa::fold_taps, over rows times columns of taps.
void fold_window(const Isa& isa, Fold fold, const float* x, Steps rows, Steps columns, Index width,
                 const FoldResults& y, Steps pixels = {}, float scale = 1);

// What a fold of nothing gives.
inline float neutral_of(Fold fold) {
  return fold == Fold::max ? -__builtin_inff() : fold == Fold::min ? __builtin_inff() : 0;
}

}  // namespace mtlconv::cpu
