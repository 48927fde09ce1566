#include "gpu/convolution/convolution.h"

#include <algorithm>

#include "base/half.h"
#include "gpu/convolution/planner.h"

namespace mtlconv::gpu {
namespace {

using detail::Buffer;

template <typename T>
std::shared_ptr<Buffer> upload(Queue& queue, const std::vector<T>& values) {
  return queue.upload(values.data(), values.size() * sizeof(T));
}

}  // namespace

GpuWeights::GpuWeights(Queue& queue, Packing packing, const Convolution& conv,
                       const detail::Weights& weights)
    : channels(upload(queue, pack_channels(packing, weights))) {
  const std::vector<float> packed = pack_taps(packing, conv, weights.taps);
  if (conv.dtype == DType::float32) {
    taps = upload(queue, packed);
    return;
  }
  std::vector<std::uint16_t> halves(packed.size());
  std::transform(packed.begin(), packed.end(), halves.begin(),
                 [](float value) { return detail::to_half(value); });
  taps = upload(queue, halves);
}

Planned::Planned(Queue& queue, const Convolution& conv, const detail::Candidate& candidate,
                 std::shared_ptr<const detail::PackedWeights> weights)
    : queue_(queue),
      conv_(conv),
      candidate_(candidate),
      weights_(std::static_pointer_cast<const GpuWeights>(weights)),
      pipeline_(queue.pipeline(all_kernels()[candidate.id]->family,
                               entry_point(all_kernels()[candidate.id]->name, conv.dtype))) {
  const Kernel& kernel = *all_kernels()[candidate.id];
  if (kernel.splits_sums && candidate.splits > 1) {
    sum_splits_ = &queue.pipeline("finish", entry_point("sum_splits", conv.dtype));
  }
  if (conv.filter.smooth != detail::Smooth::none) {
    smooth_ = &queue.pipeline("finish", entry_point("smooth", conv.dtype));
  }
  images_per_job_ = images_per_job(conv, kernel, candidate.threads, candidate.splits);
  Convolution part = conv;
  part.batch = images_per_job_;
  full_ = launch_of(part, kernel, candidate.threads, candidate.splits);
  part.batch = (conv.batch - 1) % images_per_job_ + 1;
  last_ = launch_of(part, kernel, candidate.threads, candidate.splits);
}

void Planned::run_pass(Job job, const Pipeline& pass, const ConvParams& params,
                       int64_t threads) const {
  job.pipeline = &pass;
  job.params = &params;
  job.threads = std::min(pass.max_threads, 128);
  job.groups = uint(ceil_div<int64_t>(threads, job.threads));
  job.seconds = streaming_seconds(machine_for(queue_.limits()), 32.0 * double(threads));
  job.continues = true;
  queue_.submit(job);
}

void Planned::run(const Buffer& x, const Buffer* residual, Buffer& y) const {
  const std::size_t size = size_of(conv_.dtype);
  const auto scratch =
      sum_splits_ ? queue_.allocate(sizeof(float) * candidate_.splits * full_.params.total_outputs)
                  : nullptr;
  for (int64_t image = 0; image < conv_.batch; image += images_per_job_) {
    const Launch& launch = image + images_per_job_ < conv_.batch ? full_ : last_;
    ConvParams params = launch.params;
    set_residual(params, residual);
    const std::size_t output_offset = image * conv_.image_outputs() * size;
    Job job;
    job.pipeline = &pipeline_;
    job.arguments[kX] = {&x, image * conv_.image_inputs() * size};
    job.arguments[kWeights] = {weights_->taps.get()};
    job.arguments[kChannels] = {weights_->channels.get()};
    job.arguments[kResidual] = {residual, output_offset};
    job.arguments[kY] = {&y, output_offset};
    job.arguments[kScratch] = {scratch.get()};
    job.params = &params;
    job.params_bytes = sizeof(params);
    job.groups = uint(launch.groups);
    job.threads = candidate_.threads;
    job.seconds = candidate_.seconds * params.batch / double(conv_.batch);
    job.continues = image > 0;
    queue_.submit(job);

    // The passes see plain NHWC, whatever the kernel made of it.
    params.aligned_outputs = params.out_channels % 4 == 0;
    if (sum_splits_) {
      params.positions = params.total_outputs / params.out_channels;
      params.blocks = divisor(ceil_div(params.out_channels, 4u));
      run_pass(job, *sum_splits_, params, int64_t{params.positions} * params.blocks.value);
    }
    if (smooth_) run_pass(job, *smooth_, params, ceil_div(params.total_outputs, 4u));
  }
}

}  // namespace mtlconv::gpu
