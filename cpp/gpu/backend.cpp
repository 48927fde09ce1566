#include "gpu/backend.h"

#include <algorithm>

#include "api/routes.h"
#include "base/report.h"
#include "gpu/conversion/convert.h"
#include "gpu/convolution/convolution.h"
#include "gpu/convolution/planner.h"
#include "gpu/first_use.h"

namespace mtlconv::gpu {
namespace {

using detail::join;

const Pipeline& pipeline_of(Queue& queue, const detail::Candidate& candidate, DType dtype) {
  const Kernel& kernel = *all_kernels()[candidate.id];
  return queue.pipeline(kernel.family, entry_point(kernel.name, dtype));
}

// While even a copy fails, a kernel that has just failed its check is not to blame.
void check_device_runs(Queue& queue, const std::string& name) {
  const auto from = queue.allocate(sizeof(float)), to = queue.allocate(sizeof(float));
  try {
    enqueue_conversion(queue, {}, *from, *to);
  } catch (const DeviceError&) {
    return;  // The copy does not build, which says nothing of the device.
  }
  try {
    queue.wait(*to);
  } catch (const DeviceError& error) {
    throw detail::NoUsableKernel(join("no kernel runs on ", name, ": ", error.what()));
  }
}

}  // namespace

detail::Info GpuBackend::info() const {
  detail::Info lines = queue_.info();
  const Limits& device = limits();
  lines.insert(lines.end(), {{"memory", join(device.total_bytes >> 20, " MiB")},
                             {"largest buffer", join(device.max_buffer_bytes >> 20, " MiB")},
                             {"threads in a threadgroup", join(device.max_threads)},
                             {"threadgroup memory", join(device.threadgroup_bytes, " bytes")},
                             {"matrix units", device.has_matrix_units ? "yes" : "no"}});
  return lines;
}

std::vector<std::string> GpuBackend::kernels() const {
  std::vector<std::string> names;
  for (const auto& kernel : all_kernels()) {
    const bool listed = std::find(names.begin(), names.end(), kernel->name) != names.end();
    if (!listed && is_available(*kernel, limits())) names.push_back(kernel->name);
  }
  return names;
}

std::optional<std::string> GpuBackend::verdict(const std::string& key,
                                               const std::function<void()>& check) {
  queue_.check_usable();
  {
    const std::lock_guard lock(verdicts_mutex_);
    if (const auto known = verdicts_.find(key); known != verdicts_.end()) return known->second;
  }
  if (encodes_externally()) return {};
  queue_.check_may_wait();
  std::optional<std::string> failure;
  try {
    check();
  } catch (const DeviceError& error) {
    failure = error.what();
    check_device_runs(queue_, name);
  }
  const std::lock_guard lock(verdicts_mutex_);
  return verdicts_.emplace(key, failure).first->second;
}

void GpuBackend::convert(const detail::Conversion& conversion, const Buffer& from, Buffer& to) {
  const auto run = [this](const detail::Conversion& which, const Buffer& source, Buffer& result) {
    enqueue_conversion(queue_, which, source, result);
  };
  const std::string kernel = conversion_kernel(conversion);
  if (const auto failure = verdict(kernel, [&] { check_conversion(*this, conversion, run); })) {
    throw DeviceError(
        join("the conversion kernel ", kernel, " is unusable on ", name, ": ", *failure));
  }
  run(conversion, from, to);
}

std::vector<detail::Candidate> GpuBackend::candidates(const Convolution& conv) {
  queue_.check_usable();
  return rank_candidates(conv, limits());
}

bool GpuBackend::fits(const Convolution& conv, const Candidate& candidate) {
  try {
    return candidate.threads <= pipeline_of(queue_, candidate, conv.dtype).max_threads;
  } catch (const DeviceError&) {
    return true;
  }
}

std::optional<std::string> GpuBackend::obstacle(const Convolution& conv, const Candidate& candidate,
                                                bool warn) {
  const std::string kernel(candidate.kernel);
  const std::string entry = entry_point(kernel, conv.dtype);
  std::optional<std::string> failure;
  try {
    const int most = pipeline_of(queue_, candidate, conv.dtype).max_threads;
    if (candidate.threads > most) {
      return join("the kernel ", kernel, " needs ", candidate.threads,
                  " threads in a threadgroup, but its pipeline allows ", most);
    }
  } catch (const DeviceError& error) {
    failure = error.what();
  }
  if (!failure) {
    const std::string passes = {candidate.splits > 1 ? '+' : ' ',
                                char('0' + int(conv.filter.smooth))};
    failure = verdict(entry + passes, [&] { check_convolution(*this, conv, candidate); });
  }
  if (!failure) return {};

  std::string message = join("the kernel ", kernel, " (", name_of(conv.dtype), ") is dropped on ",
                             name, ": ", *failure);
  std::unique_lock lock(verdicts_mutex_);
  const bool is_news = warn && warned_.insert(entry).second;
  lock.unlock();
  if (is_news) detail::warn(message);
  return message;
}

std::shared_ptr<const detail::PackedWeights> GpuBackend::pack(const Convolution& conv,
                                                              const detail::Weights& weights,
                                                              const Candidate& candidate) {
  return std::make_shared<GpuWeights>(queue_, Packing(candidate.packing), conv, weights);
}

std::shared_ptr<const detail::Executable> GpuBackend::prepare(
    const Convolution& conv, const Candidate& candidate,
    std::shared_ptr<const detail::PackedWeights> weights) {
  return std::make_shared<Planned>(queue_, conv, candidate, std::move(weights));
}

}  // namespace mtlconv::gpu
