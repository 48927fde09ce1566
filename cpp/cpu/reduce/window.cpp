#include "cpu/reduce/window.h"

namespace mtlconv::cpu {

void fold_window(const Isa& isa, Fold fold, const float* x, Steps rows, Steps columns, Index width,
                 const FoldResults& y, Steps pixels, float scale) {
  // Few enough streams for the processor to fetch ahead. It also makes the sum a blocked one.
  constexpr Index kMostTaps = 16;
  Index taps[kMostTaps];
  TapArguments a = {x, taps, 0, width, pixels.count, pixels.step, y, false, 1};
  for (Index row = 0; row < rows.count; ++row) {
    for (Index column = 0; column < columns.count; ++column) {
      if (a.tap_count == kMostTaps) {
        isa.fold_taps[int(fold)](a);
        a.tap_count = 0, a.resumes = true;
      }
      taps[a.tap_count++] = row * rows.step + column * columns.step;
    }
  }
  a.scale = scale;
  isa.fold_taps[int(fold)](a);
}

}  // namespace mtlconv::cpu
