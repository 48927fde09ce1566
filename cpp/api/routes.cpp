#include "api/routes.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "base/report.h"
#include "runtime/tuner.h"

namespace mtlconv::detail {
namespace {

// Counted apart, so that a stream of new shapes does not push out what took time to tune.
constexpr std::ptrdiff_t kMostPlanned = 32, kMostTuned = 256;

// Layers share these, so that fork can take them all: a child must not inherit one that is held.
// Nothing that takes another lock, such as freeing a route, happens under them.
struct alignas(128) Stripe {
  std::mutex mutex;
};
constexpr int kStripeCount = 16;
// Made at first use, which in a static library may be by a program's globals. Never destroyed,
// since threads may still call during exit.
Stripe* stripes() {
  static Stripe* const all = new Stripe[kStripeCount];
  return all;
}
std::atomic<unsigned> next_stripe{0};

template <void (std::mutex::*kAction)()>
void on_every_stripe() {
  for (int i = 0; i < kStripeCount; ++i) (stripes()[i].mutex.*kAction)();
}

[[maybe_unused]] const int fork_handler =
    pthread_atfork(on_every_stripe<&std::mutex::lock>, on_every_stripe<&std::mutex::unlock>,
                   on_every_stripe<&std::mutex::unlock>);

bool serves(const Route& route, const Device& device, const Shape& input, DType dtype) {
  return route.conv.dtype == dtype && route.device == device && route.input == input;
}

bool same_weights(const Route& a, const Route& b) {
  return a.device == b.device && a.conv.dtype == b.conv.dtype &&
         a.conv.filter.in_channels == b.conv.filter.in_channels &&
         a.candidate.packing == b.candidate.packing;
}

void add_once(std::vector<std::string>& names, std::string_view name) {
  if (std::find(names.begin(), names.end(), name) == names.end()) names.emplace_back(name);
}

}  // namespace

Routes::Routes(const Definition& definition)
    : definition_(definition), mutex_(stripes()[next_stripe++ % kStripeCount].mutex) {}

Route Routes::outline(const Device& device, const Shape& input, DType dtype) const {
  Convolution conv = definition_.conv(input, dtype);
  Shape output = definition_.output_shape(conv, input.size());
  conv.batch = std::max<std::int64_t>(conv.batch, 1);  // An empty batch still has a plan.
  return {device, input, std::move(output), conv};
}

std::vector<Candidate> Routes::permitted_candidates(const Route& route) const {
  std::vector<Candidate> all = Access::backend(route.device).candidates(route.conv);
  const std::string& forced = definition_.options.kernel;
  if (forced.empty()) return all;
  std::vector<Candidate> permitted;
  std::copy_if(all.begin(), all.end(), std::back_inserter(permitted),
               [&](const Candidate& candidate) { return candidate.kernel == forced; });
  if (!permitted.empty()) return permitted;

  std::vector<std::string> names;
  for (const Candidate& candidate : all) add_once(names, candidate.kernel);
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  const bool strict = definition_.options.precision == Precision::strict;
  refuse(name_of(definition_.op), "kernel='", forced, "' cannot run this layer for x of shape ",
         route.input, " in ", name_of(route.conv.dtype), " on ", route.device.name(),
         strict ? " with precision='strict'" : "", "; it must be one of ", list);
}

Candidate Routes::first_usable(const Route& route) const {
  Backend& backend = Access::backend(route.device);
  const bool forced = !definition_.options.kernel.empty();
  std::optional<std::string> obstacle;
  for (const Candidate& candidate : permitted_candidates(route)) {
    obstacle = backend.obstacle(route.conv, candidate, !forced);
    if (!obstacle) return candidate;
  }
  const std::string message =
      join(name_of(definition_.op), forced ? ": the forced kernel is not" : ": no kernel is",
           " usable on ", backend.name, ": ", obstacle.value_or("none fits the device's limits"));
  if (forced) throw DeviceError(message);
  throw NoUsableKernel(message);
}

// Packing and checking may be slow and may call out, so they happen without the lock. Threads
// that race here do the same work twice, and the last one's route stays.
std::shared_ptr<const Route> Routes::complete(Route route) {
  Backend& backend = Access::backend(route.device);
  {
    const std::lock_guard lock(mutex_);
    const auto alike = std::find_if(routes_.begin(), routes_.end(),
                                    [&](const auto& other) { return same_weights(*other, route); });
    if (alike != routes_.end()) route.weights = (*alike)->weights;
  }
  if (!route.weights) {
    Weights storage;
    route.weights =
        backend.pack(route.conv, definition_.weights(route.conv, storage), route.candidate);
  }
  route.executable = backend.prepare(route.conv, route.candidate, route.weights);
  route.checked = !backend.encodes_externally();
  auto made = std::make_shared<const Route>(std::move(route));

  std::shared_ptr<const Route> dropped[2];  // Freed once the lock is.
  const std::lock_guard lock(mutex_);
  const auto take = [&](auto at) {
    auto taken = std::move(*at);
    routes_.erase(at);
    return taken;
  };
  auto replaced = std::find_if(routes_.begin(), routes_.end(), [&](const auto& other) {
    return serves(*other, made->device, made->input, made->conv.dtype);
  });
  if (replaced != routes_.end() && (*replaced)->tuned && !made->tuned) return *replaced;
  if (replaced != routes_.end()) dropped[0] = take(replaced);
  const auto alike = [&](const auto& other) { return other->tuned == made->tuned; };
  if (std::count_if(routes_.begin(), routes_.end(), alike) >=
      (made->tuned ? kMostTuned : kMostPlanned)) {
    dropped[1] = take(std::find_if(routes_.begin(), routes_.end(), alike));
  }
  routes_.push_back(made);
  return made;
}

std::shared_ptr<const Route> Routes::find(const Device& device, const Shape& input, DType dtype) {
  {
    const std::lock_guard lock(mutex_);
    for (auto at = routes_.end(); at != routes_.begin();) {
      --at;
      if (!serves(**at, device, input, dtype)) continue;
      if (!(*at)->checked && !Access::backend(device).encodes_externally()) break;
      std::rotate(at, at + 1, routes_.end());
      return routes_.back();
    }
  }
  Route route = outline(device, input, dtype);
  route.candidate = first_usable(route);
  return complete(std::move(route));
}

std::shared_ptr<const Route> Routes::tune(const Device& device, const Shape& input, DType dtype) {
  Route route = outline(device, input, dtype);
  first_usable(route);  // Says why, if there is nothing to time.
  definition_.check_range(dtype);
  const auto fastest =
      fastest_candidate(Access::backend(device), route.conv, permitted_candidates(route));
  if (!fastest) {
    throw DeviceError(
        join(name_of(definition_.op), ": no kernel agrees with the CPU on ", device.name()));
  }
  route.candidate = *fastest;
  route.tuned = true;
  return complete(std::move(route));
}

std::vector<std::string> Routes::kernels(const Device& device, const Shape& input,
                                         DType dtype) const {
  Backend& backend = Access::backend(device);
  const Convolution conv = outline(device, input, dtype).conv;
  std::vector<std::string> names;
  for (const Candidate& candidate : backend.candidates(conv)) {
    if (backend.fits(conv, candidate)) add_once(names, candidate.kernel);
  }
  return names;
}

}  // namespace mtlconv::detail
