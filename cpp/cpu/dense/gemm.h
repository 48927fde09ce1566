// Dense, grouped and transposed convolution as an implicit matrix product.
//
// A task is a region of the output and a range of panels of output channels. The region's pixels
// are sorted into classes that have the same taps, so no tile meets padding or a stuffed zero.
// Classes of only a pixel or two, as in corners, pool their pixels and go one tap at a time.
// Inputs are read in place, except that a region's float16 inputs are widened first, and windows
// in padding other than zeros are gathered a few at a time.
#pragma once

#include "cpu/convolution/axis.h"
#include "cpu/dense/panels.h"

namespace mtlconv::cpu {

class Gemm final : public Banded {
 public:
  Gemm(const Convolution& conv, int cell, const Isa& isa, double cycles,
       std::shared_ptr<const GemmWeights> weights);

  void run_rows(const void* x, const void* residual, void* y, Range band) const override;

  struct Region {
    Range images, planes, rows, columns, panels;
  };
  void compute(const void* x, const Region& region, const Epilogue& epilogue) const;

 private:
  struct PixelClass;
  struct Scratch;
  struct Source;
  struct Tasks;
  struct View;

  Tasks cut(Index height, int threads) const;
  void split(const Region& region, Scratch& scratch) const;
  View widen(const std::uint16_t* x, const Region& region, Scratch& scratch) const;
  void classify(const Region& region, Scratch& scratch) const;
  void multiply(const Source& source, const PixelClass& pixels, const Index* y_offsets, Index count,
                const Panels::Panel& panel, const float* next, const Epilogue& epilogue) const;
  Index pool_small_classes(Scratch& scratch) const;
  void multiply_by_tap(const float* x, Index count, const Panels::Panel& panel,
                       const Epilogue& epilogue, Scratch& scratch) const;
  void multiply_in_place(Range panels, const Epilogue& epilogue, Scratch& scratch) const;
  void gather(const void* x, const PixelClass& pixels, Range range, Index group,
              Scratch& scratch) const;
  void multiply_gathered(const void* x, const PixelClass& pixels, Range panels,
                         const Epilogue& epilogue, Scratch& scratch) const;

  const Convolution conv_;                      // In cells.
  const Index channels_, pitch_, row_outputs_;  // Of the result: in a pixel, to the next, in a row.
  const Index overhang_;  // The channels of a row's first cell that lie before it.
  const Isa& isa_;
  const Axis planes_, rows_, columns_;
  const double cycles_;
  const std::shared_ptr<const GemmWeights> weights_;
  const Panels& panels_;
};

}  // namespace mtlconv::cpu
