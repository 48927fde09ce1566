#include "ops/normalize.h"

#include <cmath>

namespace mtlconv::detail {

std::int64_t Normalize::channels() const {
  const Folded f = folded().value();
  return f.inner * f.width;
}

void Normalize::validate() const {
  check_groups("normalize");
  if (!(eps >= 0 && eps < INFINITY))
    refuse("normalize", "eps=", eps, " must be finite and at least 0");
  if (kind != Kind::standardize && (has_scale || has_shift)) {
    refuse("normalize", "a softmax takes no scale or shift");
  }
}

std::vector<Operand> Normalize::inputs() const {
  std::vector<Operand> all = {output()};
  if (has_scale) all.push_back({{1, channels()}, dtype});
  if (has_shift) all.push_back({{1, channels()}, dtype});
  return all;
}

// A softmax of small values is right whatever is taken for their maximum. So groups lie far from 0,
// and half of every other one far below the rest.
void Normalize::sharpen(std::vector<float>& x) const {
  if (kind != Kind::softmax) return;
  const Folded f = folded().value();
  for (std::int64_t group = 0; group < f.groups(); ++group) {
    for (std::int64_t i = 0; i < f.size(); ++i) {
      const bool is_low = group % 2 == 1 && i < f.size() / 2;
      x[f.index(group, (f.somewhere(group) + i) % f.size())] += is_low      ? -20
                                                                : group % 4 ? 100
                                                                            : -110;
    }
  }
}

Doubles Normalize::reference(const std::vector<Doubles>& inputs, const Constants&) const {
  const Doubles& x = inputs[0];
  const std::int64_t period = channels();
  Doubles y(x.size());
  for (const auto& group : members()) {
    double mean = 0, largest = -INFINITY, variance = 0, total = 0;
    for (const std::int64_t i : group) mean += x[i], largest = std::max(largest, x[i]);
    mean /= group.size();
    for (const std::int64_t i : group) {
      variance += (x[i] - mean) * (x[i] - mean) / group.size();
      total += std::exp(x[i] - largest);
    }
    for (const std::int64_t i : group) {
      y[i] = kind == Kind::softmax       ? std::exp(x[i] - largest) / total
             : kind == Kind::log_softmax ? x[i] - largest - std::log(total)
                                         : (x[i] - mean) / std::sqrt(variance + eps);
      if (has_scale) y[i] *= inputs[1][i % period];
      if (has_shift) y[i] += inputs.back()[i % period];
    }
  }
  return y;
}

bool Normalize::shrink(const Shrinker& shrinker) {
  eps = 0.125f;  // Large enough to show, and to tame a group of nearly equal values.
  return shrink_shape(*this, shrinker);
}

std::unique_ptr<Operation> Normalize::leading(std::int64_t count) const {
  auto part = leading_groups(*this, count);
  const bool keeps_scale =
      !(has_scale || has_shift) || (part && part->as<Normalize>().channels() == channels());
  return keeps_scale ? std::move(part) : nullptr;
}

}  // namespace mtlconv::detail
