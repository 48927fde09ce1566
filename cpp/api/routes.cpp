#include "api/routes.h"

#include <algorithm>
#include <atomic>

#include "base/locks.h"
#include "ops/copy.h"
#include "runtime/planner.h"
#include "runtime/tuner.h"
#include "runtime/tuning_cache.h"

namespace mtlconv::detail {
namespace {

// Counted apart, so that a stream of new shapes does not push out what took time to tune.
constexpr std::size_t kMostPlanned = 32, kMostTuned = 256;

bool serves(const Route& route, const Device& device, const Shape& input, DType dtype) {
  return route.call.dtype == dtype && route.device == device && route.input == input;
}

bool same_weights(const Route& a, const Route& b) {
  return a.device == b.device && a.conv.dtype == b.conv.dtype &&
         a.conv.filter.in_channels == b.conv.filter.in_channels &&
         a.conv.filter.columns.dilation == b.conv.filter.columns.dilation &&
         a.conv.first_phases() == b.conv.first_phases() && a.choice.packing == b.choice.packing;
}

Convolution excerpt_of(const Definition& layer, const Shape& input, const Call& call) {
  const Images x = as_images(name_of(layer.op), "x", input, call.excerpt->layout, 1);
  Convolution conv;
  conv.dtype = call.dtype, conv.batch = x.batch, conv.filter = layer.filter_for(input, x);
  conv.filter.padding_mode = PaddingMode::zeros;
  conv.filter.columns.dilation = call.excerpt->dilation;
  conv.in_width = int(x.width), conv.out_width = int(call.excerpt->outputs);
  conv.pad_left = int(call.excerpt->crop);
  return conv;
}

// Without those that one call would not repay for packing its weights.
Choices worth_packing(Choices choices) {
  double least = INFINITY;
  for (const Choice& each : choices) least = std::min(least, each.seconds + each.packing_seconds);
  const auto loses = [&](const Choice& choice) {
    return choice.packing_seconds > 0 && choice.seconds + choice.packing_seconds > least;
  };
  choices.erase(std::remove_if(choices.begin(), choices.end(), loses), choices.end());
  return choices;
}

}  // namespace

Routes::Routes(const Definition& definition) : definition_(definition), mutex_(fork_safe_mutex()) {}

Route Routes::outline(const Device& device, const Shape& input, const Call& call) const {
  Convolution conv = call.excerpt ? excerpt_of(definition_, input, call)
                                  : definition_.convolution(input, call.dtype);
  Shape output = definition_.output_shape(conv, input.size());
  conv.batch = std::max<std::int64_t>(conv.batch, 1);  // An empty batch still has a plan.
  conv.has_residual = call.residual.has_value();
  const Layout layout = call.excerpt ? call.excerpt->layout : definition_.options.layout;
  conv.channels_first = layout == Layout::ncl && rank_of(definition_.op) == 1 &&
                        conv.suits_channels_first() && conv.filter.out_channels > 1;
  return {device,
          input,
          std::move(output),
          call,
          conv.flattened(),
          conv.x_images(),
          conv.y_images(),
          layout == Layout::nchw && !conv.channels_first};
}

Routes::Permitted Routes::permitted_choices(const Route& route) const {
  const Backend& backend = Access::backend(route.device);
  Choices all = rank(backend, route.conv);
  const std::string& forced = definition_.options.kernel;
  // A stream's shapes are not the caller's, and no one kernel need take them all.
  if (forced.empty() || route.call.excerpt)
    return {definition_.options.single_use ? worth_packing(std::move(all)) : std::move(all)};
  Choices permitted;
  std::copy_if(all.begin(), all.end(), std::back_inserter(permitted),
               [&](const Choice& choice) { return choice.kernel->name == forced; });
  if (!permitted.empty()) return {std::move(permitted), forced};
  if (backend.left_out.count(forced)) {
    if (!warned_of_left_out_.exchange(true)) {
      warn(join(name_of(definition_.op), ": the build for ", backend.name, " leaves out kernel='",
                forced, "', so the planner chooses"));
    }
    return {std::move(all)};
  }

  std::vector<std::string> names;
  for (const Choice& choice : all) add_once(names, choice.kernel->name);
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  const bool strict = definition_.options.precision == Precision::strict;
  refuse(name_of(definition_.op), "kernel='", forced, "' cannot run this layer for x of shape ",
         route.input, " in ", name_of(route.conv.dtype), " on ", route.device.name(),
         strict ? " with precision='strict'" : "", "; it must be one of ", list);
}

void Routes::choose(Encoder& encoder, Route& route) const {
  Backend& backend = Access::backend(route.device);
  auto [choices, forced] = permitted_choices(route);
  std::unique_lock lock(mutex_);
  const auto own = std::find_if(routes_.begin(), routes_.end(), [&](const auto& other) {
    return other->tuned && !other->call.excerpt && !route.call.excerpt &&
           serves(*other, route.device, route.input, route.call.dtype);
  });
  auto tuned = own == routes_.end() ? std::nullopt : std::optional((*own)->choice);
  lock.unlock();
  if (!tuned) tuned = recall_tuning(backend, route.conv, choices, forced);
  if (tuned) choices.insert(choices.begin(), *tuned);
  route.choice =
      first_usable(backend, encoder, route.conv, choices, name_of(definition_.op), !forced.empty());
  route.tuned = tuned && route.choice.launches_as(choices.front());
}

Program Routes::with_conversions(Encoder& encoder, const Route& route) const {
  Backend& backend = Access::backend(route.device);
  const Convolution& conv = route.conv;
  const Images &x = route.x, &y = route.y;
  const auto is_planar = [&](const Images& a) {
    return route.converts && a.pixels() > 1 && a.channels > 1;
  };

  Program program;
  const auto convert = [&](const Images& a, Layout wanted, DType given, const Binding& from,
                           const Binding& to) {
    Shape shape = {a.batch, a.pixels(), a.channels};
    if (wanted == Layout::nhwc) std::swap(shape[1], shape[2]);
    const Copy pass = is_planar(a) ? Copy(shape, given, conv.dtype, {0, 2, 1})
                                   : Copy({a.elements()}, given, conv.dtype);
    program.append(detail::plan(backend, encoder, pass, name_of(definition_.op)), {from}, to);
  };
  const auto bring = [&](int index, const Images& images, DType given) {
    if (given == conv.dtype && !is_planar(images)) return Binding::input(index);
    const Binding converted = program.add_scratch(images.elements() * size_of(conv.dtype));
    convert(images, Layout::nhwc, given, Binding::input(index), converted);
    return converted;
  };
  const std::array<Binding, kMostInputs> inputs = {
      bring(0, x, route.call.x), conv.has_residual ? bring(1, y, *route.call.residual) : Binding()};
  const bool is_direct = !is_planar(y) && !route.call.overlaps;
  const Binding result =
      is_direct ? Binding::output() : program.add_scratch(y.elements() * size_of(conv.dtype));
  Program core = compile(backend, encoder, conv, route.choice, route.weights);
  if (program.scratch().empty()) return core;
  program.append(std::move(core), inputs, result);
  if (is_direct) return program;
  convert(y, Layout::nchw, conv.dtype, result, Binding::output());
  return program;
}

// Packing and checking may be slow and may call out, so they happen without the lock. Threads
// that race here do the same work twice, and the last one's route stays.
std::shared_ptr<const Route> Routes::complete(Encoder& encoder, Route route) {
  {
    const std::lock_guard lock(mutex_);
    const auto alike = std::find_if(routes_.begin(), routes_.end(),
                                    [&](const auto& other) { return same_weights(*other, route); });
    if (alike != routes_.end()) route.weights = (*alike)->weights;
  }
  if (!route.weights) {
    Constants storage;
    route.weights = route.choice.kernel->pack(route.conv, definition_.weights(route.conv, storage),
                                              route.choice, encoder);
  }
  route.program = with_conversions(encoder, route);
  route.checked = encoder.may_wait();
  auto made = std::make_shared<const Route>(std::move(route));

  std::vector<std::shared_ptr<const Route>> dropped;  // Freed once the lock is.
  const std::lock_guard lock(mutex_);
  const auto drop = [&](auto at) {
    dropped.push_back(std::move(*at));
    return routes_.erase(at);
  };
  for (auto at = routes_.begin(); at != routes_.end();) {
    const Route& other = **at;
    const bool same_input = serves(other, made->device, made->input, made->call.dtype);
    const bool same_call = same_input && other.call == made->call;
    if (same_call && other.tuned && other.checked && !made->tuned) return *at;
    const bool is_outdated =
        same_input && made->tuned && !(other.tuned && other.choice.launches_as(made->choice));
    at = same_call || is_outdated ? drop(at) : at + 1;
  }
  // The limit is on inputs, however many kinds of call each has met.
  std::vector<const Route*> recent = {made.get()};
  for (auto at = routes_.end(); at != routes_.begin();) {
    const Route& other = **--at;
    const auto same_input = [&](const Route* route) {
      return serves(other, route->device, route->input, route->call.dtype);
    };
    if (other.tuned != made->tuned || std::any_of(recent.begin(), recent.end(), same_input))
      continue;
    recent.push_back(&other);
    if (recent.size() > (made->tuned ? kMostTuned : kMostPlanned)) recent.pop_back(), at = drop(at);
  }
  routes_.push_back(made);
  return made;
}

std::shared_ptr<const Route> Routes::find(Encoder& encoder, const Device& device,
                                          const Shape& input, const Call& call) {
  {
    const std::lock_guard lock(mutex_);
    for (auto at = routes_.end(); at != routes_.begin();) {
      --at;
      if (!((*at)->call == call && serves(**at, device, input, call.dtype))) continue;
      if (!(*at)->checked && encoder.may_wait()) break;
      std::rotate(at, at + 1, routes_.end());
      return routes_.back();
    }
  }
  Route route = outline(device, input, call);
  choose(encoder, route);
  return complete(encoder, std::move(route));
}

std::shared_ptr<const Route> Routes::plan(const Device& device, const Shape& input, DType dtype) {
  Backend& backend = Access::backend(device);
  auto route = find(backend, device, input, {dtype});
  find(backend, device, input, {dtype, dtype, dtype});
  return route;
}

std::shared_ptr<const Route> Routes::tune(const Device& device, const Shape& input, DType dtype) {
  Backend& backend = Access::backend(device);
  Route route = outline(device, input, {dtype});
  choose(backend, route);  // Says why, if there is nothing to time.
  definition_.check_range(dtype);
  const auto [choices, forced] = permitted_choices(route);
  const auto fastest = fastest_choice(backend, route.conv, choices, *cpu::backend());
  if (!fastest) {
    throw DeviceError(
        join(name_of(definition_.op), ": no kernel agrees with the CPU on ", device.name()));
  }
  keep_tuning(backend, route.conv, *fastest, forced);
  route.choice = *fastest;
  route.tuned = true;
  complete(backend, std::move(route));
  return plan(device, input, dtype);
}

Choices Routes::survey(const Device& device, const Shape& input, DType dtype,
                       double seconds) const {
  const Route route = outline(device, input, {dtype});
  const Choices choices = permitted_choices(route).choices;
  return choices.empty() ? choices
                         : timed_choices(Access::backend(device), route.conv, choices, seconds);
}

std::vector<std::string> Routes::kernels(const Device& device, const Shape& input,
                                         DType dtype) const {
  const Convolution conv = outline(device, input, {dtype}).conv;
  std::vector<std::string> names;
  for (const Choice& choice : rank(Access::backend(device), conv)) {
    try {
      if (choice.threads > choice.kernel->build(conv)) continue;
    } catch (const DeviceError&) {
      // A faulty kernel stays on offer, so that forcing it, as `check` does, gives the reason.
    }
    add_once(names, choice.kernel->name);
  }
  return names;
}

}  // namespace mtlconv::detail
