// An interpreter of elementwise chains. Each step works on all of a thread's N values, which share
// the cost of decoding it. An operand is loaded by the step that reads it, and so holds no
// registers.
#include "common.h"
#include "elementwise/elementwise.h"
#include "elementwise/functions.h"
#include "elementwise/instruction.h"

// From a thread's first result to its i-th.
METAL_FUNC uint spread(int i) { return uint(i / 4 * 4 * CHAIN_LANES + (i & 3)); }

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
METAL_FUNC void locate(thread uint (&offsets)[COUNT], CONSTANT(ChainOperand) operand, uint first) {
  UNROLL for (int i = 0; i < COUNT; ++i) offsets[i] = (first + spread(i * EVERY)) * operand.stride;
  ROLLED for (uint k = 0; k < operand.term_count; ++k) {
    CONSTANT(ChainTerm) term = operand.terms[k];
    UNROLL for (int i = 0; i < COUNT; ++i) {
      offsets[i] += divide(first + spread(i * EVERY), term.period).quotient * term.factor;
    }
  }
}

// `is_short` says that some results may be past `count`.
template <typename T, int N>
METAL_FUNC void load_operand(thread float (&b)[N], Source<T> x, CONSTANT(ChainOperand) operand,
                             uint first, uint count, bool is_short) {
  first += operand.zero;
  if (ChainRead(operand.how) == ChainRead::periodic) {
    uint offsets[4];
    locate<1>(offsets, operand, first);
    UNROLL for (int i = 0; i < N; ++i) b[i] = read(x, offsets[i & 3]);
    return;
  }
  if (is_short || ChainRead(operand.how) == ChainRead::singly) {
    uint offsets[N];
    locate<1>(offsets, operand, first);
    if (is_short) {
      UNROLL for (int i = 0; i < N; ++i) offsets[i] = first + spread(i) < count ? offsets[i] : 0u;
    }
    UNROLL for (int i = 0; i < N; ++i) b[i] = read(x, offsets[i]);
    return;
  }
  uint offsets[N / 4];
  locate<4>(offsets, operand, first);
  if (ChainRead(operand.how) == ChainRead::repeated) {
    UNROLL for (int i = 0; i < N; ++i) b[i] = read(x, offsets[i / 4]);
    return;
  }
  UNROLL for (int i = 0; i < N; i += 4) {
    const float4 four = read4(x, offsets[i / 4]);
    UNROLL for (int c = 0; c < 4; ++c) b[i + c] = four[c];
  }
}

template <Opcode CODE>
METAL_FUNC float evaluate(float a, float b) {
  // clang-format off
  switch (CODE) {
    case Opcode::load: return b;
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
template <Opcode CODE, int WIDTH, int N>
METAL_FUNC void apply(thread float (&a)[N], thread float (&b)[N], int width) {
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
    return apply<Opcode::name, WIDTH>(a, b, width);

// The steps that a lean variant lacks.
template <int N>
METAL_FUNC void run_rare_step(Opcode code, thread float (&a)[N], thread float (&b)[N], int width) {
  constexpr int RARE = SAVES_CODE ? 1 : 4;
  // clang-format off
  switch (code) {
    CASE(elu, RARE) CASE(sqrt, RARE) CASE(log, RARE) CASE(erf, RARE) CASE(softplus, RARE)
    default: break;
  }
  // clang-format on
  if (code == Opcode::pow_of) {
    UNROLL for (int i = 0; i < N; ++i) {
      const float exponent = a[i];
      a[i] = b[i], b[i] = exponent;
    }
  }
  apply<Opcode::pow, 1>(a, b, width);
}

template <bool LEAN, int N>
METAL_FUNC void run_step(Opcode code, thread float (&a)[N], thread float (&b)[N],
                         thread float (&saved)[N], int width) {
  constexpr int LONG = !SAVES_CODE ? N : LEAN ? 2 : 1;
  // clang-format off
  switch (code) {
    case Opcode::save:
      UNROLL for (int i = 0; i < N; ++i) saved[i] = a[i];
      return;
    case Opcode::select:
      UNROLL for (int i = 0; i < N; ++i) {
        const float kept = a[i], other = b[i];
        a[i] = saved[i] != 0.0f ? kept : other;
      }
      return;
    CASE(load, N) CASE(add, N) CASE(subtract, N) CASE(subtract_from, N) CASE(multiply, N)
    CASE(maximum, N) CASE(minimum, N) CASE(equal, N) CASE(less, N) CASE(greater, N)
    CASE(leaky_relu, N) CASE(abs, N) CASE(trunc, N)
    CASE(divide, LONG) CASE(divide_into, LONG) CASE(exp, LONG) CASE(sigmoid, LONG)
    CASE(tanh, LONG) CASE(silu, LONG) CASE(hardswish, N) CASE(gelu, LONG)
    default: if (!LEAN) run_rare_step(code, a, b, width);
  }
  // clang-format on
}

template <int N, bool LEAN, typename T>
METAL_FUNC void elementwise(Source<T> x0, Source<T> x1, Source<T> x2, Source<T> x3, Sink<T> y,
                            CONSTANT(ElementwiseParams) p, Position at) {
  const uint lane = thread_number(at) % CHAIN_LANES;
  const uint first = (thread_number(at) - lane) * N + 4 * lane;
  if (first >= p.count) return;
  // With one answer for the whole threadgroup, a compiler knows that no branch diverges.
  const uint last_thread = (at.group + 1) * at.threads - 1;
  const bool is_short = last_thread / CHAIN_LANES >= p.count / (CHAIN_LANES * N);

  float a[N], b[N], saved[N];  // No valid chain reads the last before it saves.
  UNROLL for (int i = 0; i < N; ++i) a[i] = b[i] = 0.0f;
  // The first step nearly always loads an operand, which is quicker outside the loop.
  const uint leading = p.steps[0].action >> 8;
  const bool leads = !SAVES_CODE && leading < FROM_NUMBER;
  if (leads) {
    load_operand(a, chosen(leading, x0, x1, x2, x3), p.operands[leading], first, p.count, is_short);
  }
  ROLLED for (uint step = leads ? 1 : 0; step < p.step_count; ++step) {
    const uint source = p.steps[step].action >> 8;
    if (source < FROM_NUMBER) {
      load_operand(b, chosen(source, x0, x1, x2, x3), p.operands[source], first, p.count, is_short);
    } else if (source == FROM_NUMBER) {
      UNROLL for (int i = 0; i < N; ++i) b[i] = p.steps[step].number;
    } else if (source == FROM_SAVED) {
      UNROLL for (int i = 0; i < N; ++i) b[i] = saved[i];
    }
    run_step<LEAN>(Opcode(p.steps[step].action & 255), a, b, saved, p.width);
  }

  if (is_short) {
    UNROLL for (int i = 0; i < N; ++i) {
      if (first + spread(i) < p.count) write(y, first + spread(i), a[i]);
    }
    return;
  }
  UNROLL for (int i = 0; i < N; i += 4) {
    write4(y, first + spread(i), float4(a[i], a[i + 1], a[i + 2], a[i + 3]));
  }
}

#define HALF_ONLY(name, BUFFERS, Params, ...) \
  KERNEL(name##_f16, BUFFERS, half, half, Params, ANY_THREADS, __VA_ARGS__)
#define INSTANTIATE(name, platforms, TYPES, ...) \
  ON_##platforms(TYPES(name, ELEMENTWISE_BUFFERS, ElementwiseParams, elementwise<__VA_ARGS__>))
ELEMENTWISE_VARIANTS(INSTANTIATE)
