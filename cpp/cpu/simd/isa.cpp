// The kernels of one instruction set. The build compiles this file once for each, and names the
// table in MTLCONV_ISA.
#if defined(__x86_64__) || !defined(MTLCONV_X86_ONLY)
#include "cpu/dense/gemm_simd.h"
#include "cpu/dense/winograd_simd.h"
#include "cpu/depthwise/depthwise_dot_simd.h"
#include "cpu/depthwise/depthwise_signal_simd.h"
#include "cpu/depthwise/depthwise_simd.h"
#include "cpu/depthwise/depthwise_volume_simd.h"
#include "cpu/elementwise/map_simd.h"
#include "cpu/normalize/rescale_simd.h"
#include "cpu/reduce/fold_simd.h"
#include "cpu/resize/blend_simd.h"
#include "cpu/simd/gather.h"

namespace mtlconv::cpu {
namespace {

template <typename From, typename To>
void convert(const From* from, To* to, Index count) {
#pragma GCC unroll 4
  for (; count >= kLanes; count -= kLanes, from += kLanes, to += kLanes) store(to, load(from));
  if (count) store(to, load(from, int(count)), int(count));
}

constexpr GemmKernels kGemm[] = {
    gemm_kernels<1>("gemm_" MTLCONV_ISA_NAME),
#if defined(MTLCONV_AVX512) || defined(MTLCONV_AVX2)
    gemm_kernels<2>("gemm_fold2_" MTLCONV_ISA_NAME),
    gemm_kernels<4>("gemm_fold4_" MTLCONV_ISA_NAME),
#endif
#if !defined(MTLCONV_SSE2)
    gemm_kernels<kLanes>("gemm_dot_" MTLCONV_ISA_NAME),
#endif
};

template <int kRowTaps, int kColumnTaps>
constexpr WinogradKernels winograd() {
  using Tile = WinogradTile<kRowTaps, kColumnTaps>;
  return {{Tile::template to_points<float>, Tile::template to_points<Half>}, Tile::from_points};
}

template <int... kRowTaps>
constexpr WinogradKernels kWinograd[sizeof...(kRowTaps)][kMaxWinogradTaps] = {
    {winograd<kRowTaps, 1>(), winograd<kRowTaps, 2>(), winograd<kRowTaps, 3>()}...};

template <bool kGrouped, int... kTaps>
constexpr DepthwiseKernel kDepthwise[sizeof...(kTaps)][kDepthwiseHeightCount] = {
    {DepthwiseTile<kTaps, kDepthwiseHeights[0], kGrouped>::run,
     DepthwiseTile<kTaps, kDepthwiseHeights[1], kGrouped>::run,
     DepthwiseTile<kTaps, kDepthwiseHeights[2], kGrouped>::run,
     DepthwiseTile<kTaps, kDepthwiseHeights[3], kGrouped>::run}...};

}  // namespace

const Isa MTLCONV_ISA = {
    MTLCONV_ISA_NAME,
    kLanes,
    kGemm,
    sizeof(kGemm) / sizeof(*kGemm),
    "winograd_" MTLCONV_ISA_NAME,
#if defined(MTLCONV_SSE2)
    nullptr,
#else
    kWinograd<1, 2, 3>,
#endif
    {"depthwise_tall_" MTLCONV_ISA_NAME, "depthwise_wide_" MTLCONV_ISA_NAME,
     "depthwise_staged_" MTLCONV_ISA_NAME},
#if defined(MTLCONV_SSE2)
    kDepthwise<false, 2, 3>,
    3,
    nullptr,
#else
    kDepthwise<false, 2, 3, 4, 5, 6, 7>,
    7,
    kDepthwise<true, 2, kMaxGroupedTaps>,
#endif
    {stage<float>, stage<Half>},
    "depthwise_dot_" MTLCONV_ISA_NAME,
    {dot<float>, dot<Half>},
    "depthwise_signal_" MTLCONV_ISA_NAME,
    filter_signal,
    "depthwise_volume_" MTLCONV_ISA_NAME,
    {stage_volume<float>, stage_volume<Half>},
    {filter_volume<1>, filter_volume<2>},
    finish,
    convert<Half, float>,
    convert<float, Half>,
    map,
    blend,
    gather,
    spread,
    {fold_taps<Fold::sum>, fold_taps<Fold::max>, fold_taps<Fold::min>, fold_taps<Fold::moments>},
    {fold_runs<Fold::sum>, fold_runs<Fold::max>, fold_runs<Fold::min>, fold_runs<Fold::moments>},
    {rescale<false>, rescale<true>},
};

}  // namespace mtlconv::cpu
#endif
