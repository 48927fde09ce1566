#include "gpu/convolution/planner.h"

#include <algorithm>

namespace mtlconv::gpu {
namespace {

using detail::Candidate;
using detail::kElementLimit;

// 64 is there for pipelines that allow no more than 96.
constexpr int kThreadChoices[] = {64, 128, ANY_THREADS};
constexpr int kSplitChoices[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
// Partial sums stay within this, which also keeps splits to problems too small to fill a GPU.
constexpr double kMostScratchBytes = 16e6;

Convolution with_batch(Convolution conv, int64_t batch) {
  conv.batch = batch;
  return conv;
}

double output_count(const Convolution& conv) {
  return double(conv.batch) * double(conv.image_outputs());
}

double seconds_for(const Convolution& conv, const Kernel& kernel, const Machine& machine,
                   int threads, int splits) {
  const Filter& filter = conv.filter;
  const double size = double(size_of(conv.dtype)), outputs = output_count(conv);

  const double elements = double(conv.batch) * double(conv.image_inputs()) + outputs +
                          double(filter.out_channels) * filter.taps() * filter.group_inputs();
  const Launch launch = kernel.launch(conv, threads, splits);
  const Grid grid = {double(launch.groups), threads, kernel.slots * 16, elements * size,
                     conv.dtype};
  double seconds = estimate_seconds(machine, grid, launch.work);
  if (kernel.splits_sums && splits > 1) {
    seconds += streaming_seconds(machine, outputs * splits * sizeof(float));
  }
  if (filter.smooth != detail::Smooth::none)
    seconds += streaming_seconds(machine, 2 * outputs * size);
  return seconds;
}

}  // namespace

const Kernels& all_kernels() {
  static const Kernels* const kernels = [] {
    auto* list = new Kernels;  // Never freed: another thread may still be planning at exit.
#define ADD_FAMILY(family) add_##family(*list);
    MTLCONV_FAMILIES(ADD_FAMILY)
    return list;
  }();
  return *kernels;
}

bool is_available(const Kernel& kernel, const Limits& limits) {
  return (limits.has_matrix_units || !kernel.needs_matrix_units) &&
         kernel.fixed_threads <= limits.max_threads &&
         std::size_t(kernel.slots) * 16 <= limits.threadgroup_bytes;
}

int64_t images_per_job(const Convolution& conv, const Kernel& kernel, int threads, int splits) {
  const int64_t largest = std::max(conv.image_inputs(), conv.image_outputs());
  int64_t images = std::min(conv.batch, (kElementLimit - 1) / largest);
  while (images > 0 && kernel.launch(with_batch(conv, images), threads, splits).groups >
                           kElementLimit / threads) {
    images /= 2;
  }
  // Eights keep the later jobs' offsets aligned to 16 bytes, whatever an image's size.
  return images < conv.batch && images > 8 ? images / 8 * 8 : images;
}

Launch launch_of(const Convolution& conv, const Kernel& kernel, int threads, int splits) {
  Launch launch = kernel.launch(conv, threads, splits);
  const PackedShape shape = packed_shape(kernel.packing(conv), conv.filter);
  launch.params.matrix_pitch = uint(shape.pitch);
  launch.params.matrix_size = uint(shape.rows * shape.pitch);
  return launch;
}

std::vector<Candidate> rank_candidates(const Convolution& conv, const Limits& limits) {
  const Machine machine = machine_for(limits);
  const Kernels& kernels = all_kernels();
  std::vector<Candidate> candidates;
  for (int id = 0; id < int(kernels.size()); ++id) {
    const Kernel& kernel = *kernels[id];
    if (!is_available(kernel, limits) || !kernel.supports(conv)) continue;
    const Packing packing = kernel.packing(conv);
    if (packed_shape(packing, conv.filter).elements() >= 2.0 * kElementLimit) continue;

    const auto consider = [&](int threads, int splits) {
      const int64_t images = images_per_job(conv, kernel, threads, splits);
      // Splits multiply the threads, which can cut up a batch that matrix_patch must take whole.
      const bool needs_one_job = kernel.splits_sums && splits > 1;
      if (images < (needs_one_job ? conv.batch : 1)) return;
      const double seconds =
          seconds_for(with_batch(conv, images), kernel, machine, threads, splits) *
          double(conv.batch) / double(images);
      candidates.push_back({kernel.name, id, int(packing), threads, splits, seconds});
    };
    if (kernel.fixed_threads == 0) {
      for (const int threads : kThreadChoices) {
        if (threads <= limits.max_threads) consider(threads, 1);
      }
      if (limits.max_threads < kThreadChoices[0]) consider(limits.max_threads, 1);
      continue;
    }
    double most_splits = kernel.most_splits(conv);
    if (kernel.splits_sums) {
      most_splits = std::min(most_splits, kMostScratchBytes / sizeof(float) / output_count(conv));
    }
    for (const int splits : kSplitChoices) {
      if (splits == 1 || splits <= most_splits) consider(kernel.fixed_threads, splits);
    }
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Candidate& a, const Candidate& b) { return a.seconds < b.seconds; });
  return candidates;
}

}  // namespace mtlconv::gpu
