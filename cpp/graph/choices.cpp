#include "graph/choices.h"

#include <cmath>

#include "graph/lower.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "runtime/planner.h"
#include "runtime/tuner.h"
#include "runtime/tuning_cache.h"

namespace mtlconv::detail {
namespace {

Tunings::key_type tuning_key(const Operation& op) {
  std::vector<std::int64_t> numbers = op.signature();
  numbers.insert(numbers.end(), {op.batch, op.output_slice.before, op.output_slice.after});
  for (const Slice& slice : op.input_slices)
    numbers.insert(numbers.end(), {slice.before, slice.after});
  return {typeid(op), numbers};
}

std::optional<Choice> tuned_among(const Choices& choices, Backend& backend, const Operation& op,
                                  const Tunings& tunings) {
  if (const auto own = tunings.find(tuning_key(op)); own != tunings.end()) {
    for (Choice choice : choices) {
      if (!choice.launches_as(own->second) || choice.densifies != own->second.densifies) continue;
      choice.seconds = own->second.seconds;
      return choice;
    }
  }
  return recall_tuning(backend, op, choices);
}

// A chain of the user's may be too ill conditioned on random data to compare with the CPU.
bool is_tunable(const Operation& op) { return typeid(op) != typeid(Elementwise); }

// An op's inputs have just been written, but large weights come from memory.
bool is_warm(const Operation& op) {
  if (typeid(op) != typeid(Convolution)) return true;
  const Filter& filter = op.as<Convolution>().filter;
  return 1. * filter.taps() * filter.group_inputs() * filter.out_channels < 5e5;
}

// Nothing unless its best kernel takes it whole, and without copies.
std::optional<Choices> direct_choices(const Backend& backend, const Operation& op) {
  if (op.largest() >= kElementLimit) return {};
  Choices choices = rank(backend, op);
  if (choices.empty() || choices[0].densifies) return {};
  return choices;
}

}  // namespace

Choice choose(Backend& backend, const Encoder& encoder, const Operation& op,
              const Tunings& tunings) {
  Choices choices = rank(backend, op);
  const auto tuned = choices.size() > 1 ? tuned_among(choices, backend, op, tunings) : std::nullopt;
  if (tuned) choices.insert(choices.begin(), *tuned);
  return first_usable(backend, encoder, op, choices, "model");
}

Gain gain_on(Backend& backend, const Tunings& tunings) {
  return [&backend, &tunings](const Ops& before, const Ops& after) -> double {
    double estimated = 0, measured = 0;
    // A measured time is not weighed against an estimate, unless that is of a plain pass over
    // memory.
    bool is_tuned = true;
    for (const auto& [ops, sign] : {std::pair(&after, -1), std::pair(&before, 1)}) {
      for (const auto& op : *ops) {
        const auto choices = direct_choices(backend, *op);
        if (!choices) return -INFINITY;
        const auto tuned = tuned_among(*choices, backend, *op, tunings);
        is_tuned &= tuned || !is_tunable(*op);
        estimated += sign * choices->front().seconds;
        measured += sign * tuned.value_or(choices->front()).seconds;
      }
    }
    return is_tuned ? measured : estimated;
  };
}

Tunings tune(Backend& backend, const Graph& graph, Backend& host) {
  Tunings tunings;
  // Returns whether any kernel agrees.
  const auto time = [&](const Operation& op, const Choices& choices) {
    if (!is_tunable(op) || tunings.count(tuning_key(op))) return true;
    const auto fastest = fastest_choice(backend, op, choices, host, is_warm(op));
    if (fastest) keep_tuning(backend, op, *fastest), tunings.emplace(tuning_key(op), *fastest);
    return fastest.has_value();
  };
  const auto timed_gain = [&](const Ops& before, const Ops& after) -> double {
    const Gain gain = gain_on(backend, tunings);
    if (gain(before, after) == -INFINITY) return -INFINITY;
    for (const Ops* ops : {&after, &before}) {
      for (const auto& op : *ops) {
        if (!time(*op, rank(backend, *op))) return -INFINITY;
      }
    }
    return gain(before, after);
  };
  for (const Node& node : specialized(graph, timed_gain).nodes) {
    if (!node.op) continue;
    lower(*node.op, [&](const Operation& op) {
      if (const Choices choices = rank(backend, op); choices.size() > 1 && !time(op, choices)) {
        throw DeviceError(join("model: no kernel for '", printable(node.name),
                               "' agrees with the CPU on ", backend.name));
      }
      return Program();
    });
  }
  return tunings;
}

}  // namespace mtlconv::detail
