// An interpreter of elementwise chains. Each step works on all of a thread's N values, which share
// the cost of decoding it. An operand is loaded by the step that reads it, and so holds no
// registers.
#include "common.h"
#include "elementwise/elementwise.h"
#include "elementwise/functions.h"
#include "elementwise/instruction.h"
#include "elementwise/quick.h"

// From a thread's first result to its i-th.
METAL_FUNC uint spread(CONSTANT(ElementwiseParams) p, int i) {
  return uint(i / 4 * 4) * p.lanes.value + uint(i & 3);
}

template <typename T>
METAL_FUNC Source<T> chosen(uint index, Source<T> x0, Source<T> x1, Source<T> x2, Source<T> x3) {
  Source<T> x = x0;
  if (index == 1) x = x1;
  if (index == 2) x = x2;
  if (index == 3) x = x3;
  return x;
}

// The operand's offset for every EVERY-th result.
template <int EVERY, int COUNT>
METAL_FUNC void locate(thread uint (&offsets)[COUNT], CONSTANT(ElementwiseParams) p,
                       CONSTANT(ChainOperand) operand, uint first) {
  UNROLL for (int i = 0; i < COUNT; ++i) offsets[i] =
      (first + spread(p, i * EVERY)) * operand.stride;
  ROLLED for (uint k = 0; k < operand.term_count; ++k) {
    CONSTANT(ChainTerm) term = operand.terms[k];
    UNROLL for (int i = 0; i < COUNT; ++i) {
      offsets[i] += divide(first + spread(p, i * EVERY), term.period).quotient * term.factor;
    }
  }
}

// `is_short` says that some results may be past `count`.
template <typename T, int N>
METAL_FUNC void load_operand(thread float (&b)[N], Source<T> x, CONSTANT(ElementwiseParams) p,
                             CONSTANT(ChainOperand) operand, uint first, bool is_short) {
  first += operand.zero;
  if (is_short || ChainRead(operand.how) == ChainRead::singly) {
    uint offsets[N];
    locate<1>(offsets, p, operand, first);
    if (is_short) {
      UNROLL for (int i = 0; i < N; ++i) offsets[i] =
          first + spread(p, i) < p.count ? offsets[i] : 0u;
    }
    UNROLL for (int i = 0; i < N; ++i) b[i] = read(x, offsets[i]);
    return;
  }
  uint offsets[N / 4];
  locate<4>(offsets, p, operand, first);
  if (ChainRead(operand.how) == ChainRead::repeated) {
    UNROLL for (int i = 0; i < N; ++i) b[i] = read(x, offsets[i / 4]);
    return;
  }
  UNROLL for (int i = 0; i < N; i += 4) {
    const float4 four = read4(x, offsets[i / 4]);
    UNROLL for (int c = 0; c < 4; ++c) b[i + c] = four[c];
  }
}

// The four at `first` of an operand that repeats with one period.
template <typename T>
METAL_FUNC float4 read_periodic(Source<T> x, CONSTANT(Divisor) period, uint first, bool singly) {
  uint offset = divide(first, period).remainder;
  if (!singly) return read4(x, offset);
  float values[4];
  UNROLL for (int i = 0; i < 4; ++i) {
    values[i] = read(x, offset);
    offset = offset + 1 < period.value ? offset + 1 : 0u;
  }
  return float4(values[0], values[1], values[2], values[3]);
}

// NVIDIA's compiler makes a plain copy before the branch that needs it, and so at every step.
METAL_FUNC float copied(float value) { return SAVES_CODE ? value : max_or_nan(value, value); }

template <Opcode CODE>
METAL_FUNC float evaluate(float a, float b) {
  // clang-format off
  switch (CODE) {
    case Opcode::load: return copied(b);
    case Opcode::add: return a + b;
    case Opcode::subtract: return a - b;
    case Opcode::subtract_from: return b - a;
    case Opcode::multiply: return a * b;
    case Opcode::divide: return a / b;
    case Opcode::divide_into: return b / a;
    case Opcode::maximum: return max_or_nan(a, b);
    case Opcode::minimum: return min_or_nan(a, b);
    case Opcode::pow: return power(a, b);
    case Opcode::equal: return a == b ? 1.0f : 0.0f;
    case Opcode::less: return a < b ? 1.0f : 0.0f;
    case Opcode::greater: return a > b ? 1.0f : 0.0f;
    case Opcode::leaky_relu: return a < 0.0f ? a * b : a;
    case Opcode::elu: return a < 0.0f ? exp_minus_one(a) * b : a;
    case Opcode::abs: return fabs(a);
    case Opcode::trunc: return trunc(a);
    case Opcode::sqrt: return precise::sqrt(a);
    case Opcode::exp: return precise::exp(a);
    case Opcode::log: return precise::log(a);
    case Opcode::erf: return error_function(a);
    case Opcode::softplus: return softplus(a);
    default: return smoothed(a, Smooth(int(CODE) - int(Opcode::softplus)));
  }
  // clang-format on
}

// WIDTH values a turn, so that a long function is not inlined N times. The arrays rotate, since a
// run-time index would go through memory. `width` is N, but unknown to Mesa, which would unroll.
template <Opcode CODE, ChainFunctions SET, int WIDTH, int N>
METAL_FUNC void apply(thread float (&a)[N], thread float (&b)[N], int width) {
  if (SET == ChainFunctions::quick && has_quick_form(CODE)) {
    UNROLL for (int i = 0; i < N; ++i) a[i] = quickly<CODE>(a[i], b[i]);
    return;
  }
  ROLLED for (int done = 0; done < (WIDTH == N ? N : width); done += WIDTH) {
    float next_a[N], next_b[N];
    UNROLL for (int i = 0; i < N; ++i) {
      const int from = (i + WIDTH) & (N - 1);
      next_a[i] = from < WIDTH ? evaluate<CODE>(a[from], b[from]) : a[from];
      next_b[i] = b[CODE < Opcode::abs ? from : i];
    }
    UNROLL for (int i = 0; i < N; ++i) a[i] = next_a[i], b[i] = next_b[i];
  }
}

#define CASE(name, WIDTH) \
  case Opcode::name:      \
    return apply<Opcode::name, SET, WIDTH>(a, b, width);

// The values a turn of a long function, and of one that a lean variant lacks.
#define LONG (!SAVES_CODE ? N : SET == ChainFunctions::common ? 2 : 1)
#define RARE (SAVES_CODE ? 1 : 4)

template <ChainFunctions SET, int N>
METAL_FUNC void run_unary_step(Opcode code, thread float (&a)[N], int width) {
  float b[N] = {};
  // clang-format off
  switch (code) {
    CASE(abs, N) CASE(trunc, N) CASE(exp, LONG) CASE(sigmoid, LONG) CASE(tanh, LONG)
    CASE(silu, LONG) CASE(hardswish, N) CASE(gelu, LONG)
    default: if (SET == ChainFunctions::common) return;
  }
  switch (code) {
    CASE(sqrt, RARE) CASE(log, RARE) CASE(erf, RARE) CASE(softplus, RARE)
    default: return;
  }
  // clang-format on
}

template <ChainFunctions SET, int N>
METAL_FUNC void run_binary_step(Opcode code, thread float (&a)[N], thread float (&b)[N],
                                thread const float (&saved)[N], int width) {
  // clang-format off
  switch (code) {
    case Opcode::select:
      UNROLL for (int i = 0; i < N; ++i) {
        const float kept = a[i], other = b[i];
        a[i] = saved[i] != 0.0f ? kept : other;
      }
      return;
    CASE(load, N) CASE(add, N) CASE(subtract, N) CASE(subtract_from, N) CASE(multiply, N)
    CASE(maximum, N) CASE(minimum, N) CASE(equal, N) CASE(less, N) CASE(greater, N)
    CASE(leaky_relu, N) CASE(divide, LONG) CASE(divide_into, LONG)
    default: if (SET == ChainFunctions::common) return;
  }
  // clang-format on
  if (code == Opcode::elu) return apply<Opcode::elu, SET, RARE>(a, b, width);
  if (code == Opcode::pow_of) {
    UNROLL for (int i = 0; i < N; ++i) {
      const float exponent = a[i];
      a[i] = b[i], b[i] = exponent;
    }
  }
  apply<Opcode::pow, SET, 1>(a, b, width);
}

// The commonest steps with a b of 4 values, which then needs no copies. False for any other step.
template <ChainFunctions SET, int N>
METAL_FUNC bool run_short_step(Opcode code, thread float (&a)[N], float4 b, bool is_number) {
  const bool is_power = code == Opcode::pow && is_number;
  if (code == Opcode::multiply) {
    UNROLL for (int i = 0; i < N; ++i) a[i] *= b[i & 3];
  } else if (code == Opcode::add) {
    UNROLL for (int i = 0; i < N; ++i) a[i] += b[i & 3];
  } else if (is_power && b.x == 2.0f) {
    UNROLL for (int i = 0; i < N; ++i) a[i] *= a[i];
  } else if (SET == ChainFunctions::quick && is_power) {
    UNROLL for (int i = 0; i < N; ++i) a[i] = quick_power(a[i], b.x);
  } else {
    return false;
  }
  return true;
}

template <int N, ChainFunctions SET, typename T>
METAL_FUNC void elementwise(Source<T> x0, Source<T> x1, Source<T> x2, Source<T> x3, Sink<T> y,
                            CONSTANT(ElementwiseParams) p, Position at) {
  const uint lane = divide(thread_number(at), p.lanes).remainder;
  const uint first = (thread_number(at) - lane) * N + 4 * lane;
  if (first >= p.count) return;
  // With one answer for the whole threadgroup, a compiler knows that no branch diverges.
  const bool is_short = (at.group + 1) * at.threads > p.whole_threads;

  float a[N], saved[N];  // No valid chain reads the last before it saves.
  UNROLL for (int i = 0; i < N; ++i) a[i] = 0.0f;
  // The first step nearly always loads a whole operand, which is quicker outside the loop.
  const bool leads = !SAVES_CODE && p.leading < FROM_NUMBER;
  const Source<T> x = chosen(p.leading, x0, x1, x2, x3);
  if (leads && is_short) {
    UNROLL for (int i = 0; i < N; ++i) a[i] = read(x, min(first + spread(p, i), p.count - 1));
  } else if (leads) {
    UNROLL for (int i = 0; i < N; i += 4) {
      const float4 four = read4(x, first + spread(p, i));
      UNROLL for (int c = 0; c < 4; ++c) a[i + c] = four[c];
    }
  }
  // With a loop of its own between saves, no other step has to pass `saved` on.
  ROLLED for (uint step = leads ? 1 : 0; step < p.step_count; ++step) {
    ROLLED for (;; ++step) {
      const uint action = p.steps[step].action, index = action >> 16;
      const Opcode code = Opcode(action & 255);
      if (code == Opcode::save) break;
      const ChainSource source = ChainSource((action >> 8) & 255);
      const float number = p.steps[step].number;
      float b[N];
      if (source < (SAVES_CODE ? ChainSource::none : ChainSource::bounds)) {
        float4 four = float4(number);
        if (source < ChainSource::number) {
          four = read_periodic(chosen(index, x0, x1, x2, x3), p.operands[index].terms[0].period,
                               first, source == ChainSource::periodic_singly);
        }
        if (!SAVES_CODE && run_short_step<SET>(code, a, four, source == ChainSource::number))
          continue;
        UNROLL for (int i = 0; i < N; ++i) b[i] = four[i & 3];
      } else if (source == ChainSource::bounds) {
        const float high = p.steps[++step].number;
        UNROLL for (int i = 0; i < N; ++i) a[i] = min_or_nan(max_or_nan(a[i], number), high);
        continue;
      } else if (source == ChainSource::none) {
        run_unary_step<SET>(code, a, p.width);
        continue;
      } else if (source == ChainSource::operand) {
        load_operand(b, chosen(index, x0, x1, x2, x3), p, p.operands[index], first, is_short);
      } else {
        UNROLL for (int i = 0; i < N; ++i) b[i] = copied(saved[i]);
      }
      run_binary_step<SET>(code, a, b, saved, p.width);
    }
    if (step == p.step_count) break;
    UNROLL for (int i = 0; i < N; ++i) saved[i] = a[i];
  }

  if (is_short) {
    UNROLL for (int i = 0; i < N; ++i) {
      if (first + spread(p, i) < p.count) write(y, first + spread(p, i), a[i]);
    }
    return;
  }
  UNROLL for (int i = 0; i < N; i += 4) {
    write4(y, first + spread(p, i), float4(a[i], a[i + 1], a[i + 2], a[i + 3]));
  }
}

#define HALF_ONLY(name, BUFFERS, Params, ...) \
  KERNEL(name##_f16, BUFFERS, half, half, Params, ANY_THREADS, __VA_ARGS__)
#define INSTANTIATE(name, platforms, TYPES, N, set) \
  ON_##platforms(                                   \
      TYPES(name, ELEMENTWISE_BUFFERS, ElementwiseParams, elementwise<N, ChainFunctions::set>))
ELEMENTWISE_VARIANTS(INSTANTIATE)
