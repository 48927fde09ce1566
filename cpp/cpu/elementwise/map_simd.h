// One step of an elementwise chain, over a block of floats.
#pragma once

#include "cpu/simd/functions.h"

namespace mtlconv::cpu {
namespace {

template <Opcode kCode>
MTLCONV_INLINE Floats evaluate(Floats a, Floats b, Floats saved) {
  using O = Opcode;
  if constexpr (kCode == O::load) return b;
  if constexpr (kCode == O::select) return saved != 0 ? a : b;
  if constexpr (kCode == O::add) return a + b;
  if constexpr (kCode == O::subtract) return a - b;
  if constexpr (kCode == O::subtract_from) return b - a;
  if constexpr (kCode == O::multiply) return a * b;
  if constexpr (kCode == O::divide) return a / b;
  if constexpr (kCode == O::divide_into) return b / a;
  if constexpr (kCode == O::maximum) return maximum(a, b);
  if constexpr (kCode == O::minimum) return minimum(a, b);
  if constexpr (kCode == O::pow) return power(a, b);
  if constexpr (kCode == O::pow_of) return power(b, a);
  if constexpr (kCode == O::equal) return a == b ? splat(1) : Floats{};
  if constexpr (kCode == O::less) return a < b ? splat(1) : Floats{};
  if constexpr (kCode == O::greater) return a > b ? splat(1) : Floats{};
  if constexpr (kCode == O::leaky_relu) return a < 0 ? a * b : a;
  if constexpr (kCode == O::elu) return a < 0 ? decay_minus_one(at_most(a, Floats{})) * b : a;
  if constexpr (kCode == O::abs) return magnitude(a);
  if constexpr (kCode == O::trunc) return truncated(a);
  if constexpr (kCode == O::sqrt) return square_root(a);
  if constexpr (kCode == O::exp) return exponential(a);
  if constexpr (kCode == O::log) return logarithm(a);
  if constexpr (kCode == O::erf) return error_function(a);
  if constexpr (kCode == O::softplus) return softplus(a);
  constexpr int kSmooth = kCode > O::softplus ? int(kCode) - int(O::softplus) : 0;
  return apply<Smooth(kSmooth)>(a);
}

// A loop takes this many floats at a time. `b_mask` is 0 if b holds only those, and else all ones.
constexpr int kMapFloats = 2 * kLanes;
using MapLoop = void (*)(const float* a, const float* b, Index b_mask, const float* saved, float* y,
                         Index count);

template <Opcode kCode>
void map_loop(const float* a, const float* b, Index b_mask, const float* saved, float* y,
              Index count) {
  for (Index i = 0; i < count; i += kMapFloats) {
    const float* const from = b + (i & b_mask);
    const Floats first = evaluate<kCode>(load(a + i), load(from), load(saved + i));
    const Floats second =
        evaluate<kCode>(load(a + i + kLanes), load(from + kLanes), load(saved + i + kLanes));
    store(y + i, first);
    store(y + i + kLanes, second);
  }
}

template <int... kCode>
MTLCONV_INLINE MapLoop loop_of(Opcode code, std::integer_sequence<int, kCode...>) {
  static constexpr MapLoop kLoops[] = {map_loop<static_cast<Opcode>(kCode)>...};
  return kLoops[int(code)];
}

void map(Opcode code, const MapArguments& m) {
  const MapLoop loop = loop_of(code, std::make_integer_sequence<int, int(Opcode::gelu) + 1>{});
  alignas(Floats) float a[kMapFloats], b[kMapFloats], saved[kMapFloats];
  if (m.b.repeats) store(b, splat(*m.b.at)), store(b + kLanes, splat(*m.b.at));
  const Index whole = m.count & -kMapFloats, rest = m.count - whole;
  loop(m.a, m.b.repeats ? b : m.b.at, m.b.repeats ? 0 : -1, m.saved, m.y, whole);
  if (rest == 0) return;
  const auto lanes = [&](int i) { return int(lesser<Index>(rest - i, kLanes)); };
  for (int i = 0; i < kMapFloats; i += kLanes) {
    const auto part = [&](const float* x) {
      return i < rest ? load(x + whole + i, lanes(i)) : Floats{};
    };
    const Floats first = part(m.a);
    store(a + i, first);
    store(saved + i, m.saved == m.a ? first : part(m.saved));
    if (!m.b.repeats) store(b + i, part(m.b.at));
  }
  loop(a, b, 0, saved, a, kMapFloats);
  for (int i = 0; i < rest; i += kLanes) store(m.y + whole + i, load(a + i), lanes(i));
}

}  // namespace
}  // namespace mtlconv::cpu
