// What the matrix kernels can run, and how long they should take.
#include "cpu/dense/gemm.h"

namespace mtlconv::cpu {
namespace {

class GemmMethod final : public Method {
 public:
  GemmMethod(const Isa& isa, const GemmKernels& kernels)
      : Method(kernels.name), isa_(isa), kernels_(kernels) {}

  bool takes_form(const Convolution& conv) const override { return !conv.channels_first; }

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    // Both take neighbouring pixels as one.
    if (folds_rows(filter) && !conv.input_slices[0].is_dense()) return false;
    if (cell_width(filter) > 1 && !conv.output_slice.is_dense()) return false;
    return (filter.group_inputs() >= kernels_.fold || folds_rows(filter)) &&
           (!filter.depthwise() || filter.group_outputs() * cell_width(filter) > 1);
  }

  bool is_banded() const override { return true; }

  double cycles(const Convolution& given) const override {
    const int cell = cell_width(given.filter);
    const Convolution conv = in_cells(given, cell);
    const bool by_rows = folds_rows(given.filter);
    const Panels panels(by_rows ? in_rows(given.filter) : given.filter, cell, isa_.lanes, kernels_);
    const double pixels = double(conv.batch) * conv.out_depth * conv.out_height * conv.out_width;
    const double taps = conv.batch * Axis::planes(conv).links(conv.out_depth) *
                        Axis::rows(conv).links(conv.out_height) *
                        Axis::columns(conv).links(conv.out_width) /
                        (by_rows ? conv.filter.columns.size : 1);
    // Of panels that have this share of the taps.
    const auto cost = [&](const Partition& cut, Index outputs, double share) {
      const double vectors = double(cut.total) / cut.parts;
      // A lone vector needs a load for each multiply; a short step costs a mask for each pixel.
      const double tap = std::max(vectors, 1.4) * panels.tap_steps * 0.52 +
                         (panels.inputs % panels.fold ? 0.7 : 0.1);
      const bool direct = panels.fold == 1 && outputs >= panels.lanes;
      const double write = direct ? 1 + vectors : 6 + std::min<Index>(panels.fold, 3) * vectors;
      return cut.parts * (taps * share * tap + pixels * write);
    };
    const double full = given.filter.groups * cost(panels.vectors, panels.outputs, 1);
    const double share = 1 - 1. / conv.filter.columns.size;
    const double rest =
        panels.short_outputs ? cost(panels.short_vectors, panels.short_outputs, share) : 0;
    return full + rest + fetch_cycles(double(panels.floats));
  }

  std::shared_ptr<const Packed> repack(const Convolution& conv,
                                       const Constants& weights) const override {
    if (!folds_rows(conv.filter)) {
      return std::make_shared<GemmWeights>(conv, weights, cell_width(conv.filter), isa_.lanes,
                                           kernels_);
    }
    auto packed = std::make_shared<GemmWeights>(conv, weights, 1, isa_.lanes, *isa_.gemm);
    Convolution rows = conv;
    rows.filter = in_rows(conv.filter);
    packed->whole_rows = std::make_unique<GemmWeights>(rows, weights, 1, isa_.lanes, kernels_);
    return packed;
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv,
                                            std::shared_ptr<const Packed> weights) const override {
    return std::make_shared<Gemm>(conv, cell_width(conv.filter), isa_, cycles(conv),
                                  std::static_pointer_cast<const GemmWeights>(weights));
  }

 private:
  // A pixel's few inputs would leave a step part empty, so the fold runs along a row of taps.
  bool folds_rows(const Filter& filter) const {
    const Index inputs = filter.in_channels, outputs = filter.out_channels, fold = kernels_.fold;
    const bool one_run = !filter.transposed && filter.groups == 1 && filter.columns.dilation == 1;
    const bool one_panel =
        outputs <= isa_.lanes && outputs * fold <= kernels_.best_vectors * isa_.lanes;
    return one_run && one_panel && filter.columns.size > 1 && inputs % fold != 0 &&
           inputs < kMaxLanes && inputs * filter.columns.size >= fold;
  }

  const Isa& isa_;
  const GemmKernels& kernels_;
};

}  // namespace

std::unique_ptr<Method> gemm_method(const Isa& isa, const GemmKernels& kernels) {
  return std::make_unique<GemmMethod>(isa, kernels);
}

}  // namespace mtlconv::cpu
