// A planned convolution as jobs on a queue: the kernel and the passes after it, for each part of
// the batch.
#pragma once

#include "gpu/convolution/kernel.h"
#include "gpu/queue.h"

namespace mtlconv::gpu {

struct GpuWeights : detail::PackedWeights {
  GpuWeights(Queue& queue, Packing packing, const Convolution& conv,
             const detail::Weights& weights);
  std::shared_ptr<detail::Buffer> taps, channels;
};

class Planned : public detail::Executable {
 public:
  Planned(Queue& queue, const Convolution& conv, const detail::Candidate& candidate,
          std::shared_ptr<const detail::PackedWeights> weights);

  void run(const detail::Buffer& x, const detail::Buffer* residual,
           detail::Buffer& y) const override;

 private:
  void run_pass(Job job, const Pipeline& pass, const ConvParams& params, int64_t threads) const;

  Queue& queue_;
  const Convolution conv_;
  const detail::Candidate candidate_;
  const std::shared_ptr<const GpuWeights> weights_;
  const Pipeline& pipeline_;
  const Pipeline *sum_splits_ = nullptr, *smooth_ = nullptr;
  int64_t images_per_job_;
  Launch full_, last_;
};

}  // namespace mtlconv::gpu
