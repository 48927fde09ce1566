// Seeded random ops of each kind but convolution, for the tests of their kernels.
#pragma once

#include "ops/copy.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalize.h"
#include "ops/pooling.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "support.h"

namespace mtlconv::test {

// Mostly short axes, with a long one now and then.
inline Shape draw_shape(Random& random, std::int64_t most = 6000) {
  for (;;) {
    Shape shape(random.between(1, random.one_in(3) ? kMostAxes : 3));
    for (auto& size : shape) size = random.among({1, 1, 2, 3, 4, 5, 8, 16, 17, 40, 72, 300, 1100});
    if (element_count(shape) <= most) return shape;
  }
}

inline DType draw_dtype(Random& random) { return DType(random.between(0, 1)); }

inline Elementwise draw_elementwise(Random& random) {
  Elementwise op;
  op.dtype = draw_dtype(random), op.shape = draw_shape(random);
  op.operands.assign(random.between(1, kMostInputs), op.shape);
  for (Shape& operand : op.operands) {
    if (random.one_in(2)) continue;
    for (auto& size : operand) size = random.one_in(2) ? 1 : size;
  }
  const int last = int(op.operands.size()) - 1;
  op.steps = {{Opcode::load, random.between(0, last)}};
  for (int count = random.between(1, 3); count > 0; --count) {
    op.append_tamed(Opcode(random.between(int(Opcode::select), int(Opcode::gelu))),
                    random.one_in(4) ? FROM_NUMBER : random.between(0, last));
  }
  return op;
}

inline Copy draw_copy(Random& random) {
  for (;;) {
    const Shape shape = draw_shape(random);
    Permutation order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (int i = random.one_in(2) ? 0 : int(order.size()) - 1; i > 0; --i) {
      std::swap(order[i], order[random.between(0, i)]);
    }
    const DType given = draw_dtype(random);
    Copy op(shape, given, random.one_in(3) ? draw_dtype(random) : given, order);
    op.mode = PaddingMode(random.one_in(2) ? 0 : random.between(0, 4)), op.fill = 0.25f;
    const bool may_pad = random.one_in(2);
    for (Copy::Axis& axis : op.axes) {
      const int size = int(axis.size);
      if (!random.one_in(3)) continue;
      if (may_pad && random.one_in(2)) {
        axis.start = -random.among({0, 1, 2, 4, 8});
        axis.size += random.among({0, 1, 4, 8, size}) - axis.start;
        continue;
      }
      axis.start = random.between(0, size - 1),
      axis.step = random.among({1, 1, 1, 2, 3, -1, -2, 0});
      const int room = int(axis.step < 0 ? axis.start : size - 1 - axis.start);
      axis.size = random.between(1, axis.step ? room / int(std::abs(axis.step)) + 1 : 9);
    }
    if (op.largest() < 20000) return op;
  }
}

template <typename Op>
Op draw_grouped(Random& random, int kinds) {
  for (Op op;;) {
    op.dtype = draw_dtype(random), op.shape = draw_shape(random, 40000);
    op.axes = random.between(1, (1 << op.shape.size()) - 1);
    op.kind = typename Op::Kind(random.between(0, kinds - 1));
    if (op.folded()) return op;
  }
}

inline Reduce draw_reduce(Random& random) { return draw_grouped<Reduce>(random, 5); }

inline Normalize draw_normalize(Random& random) {
  Normalize op = draw_grouped<Normalize>(random, 3);
  if (op.kind != Normalize::Kind::standardize) return op;
  op.eps = 0.01f, op.has_scale = random.one_in(2), op.has_shift = random.one_in(2);
  return op;
}

inline Pooling draw_pooling(Random& random) {
  Pooling op;
  op.dtype = draw_dtype(random), op.kind = Pooling::Kind(random.between(0, 2));
  op.batch = random.between(1, 2), op.channels = random.among({1, 3, 4, 8, 19, 40});
  for (Pooling::Side* side : {&op.rows, &op.columns}) {
    Window& w = side->window;
    w = {random.among({1, 2, 2, 3, 3, 5}), random.between(1, 3), random.among({1, 1, 1, 2})};
    side->before = random.between(0, w.span() - 1), side->after = random.between(0, w.span() - 1);
    side->inputs = std::max(w.span() - side->before - side->after, 1) + random.between(0, 11);
    const int slack = side->before + side->inputs + side->after - w.span();
    side->outputs = slack / w.stride + 1;
    const bool may_overhang = side->outputs * w.stride < side->before + side->inputs;
    side->outputs += slack % w.stride && may_overhang && random.one_in(2);
  }
  return op;
}

inline Resize draw_resize(Random& random) {
  Resize op;
  op.dtype = draw_dtype(random), op.linear = random.one_in(2);
  op.batch = random.between(1, 2), op.channels = random.among({1, 3, 4, 8, 19, 40});
  for (auto* side : {&op.in_height, &op.in_width, &op.out_height, &op.out_width}) {
    *side = random.among({1, 2, 5, 8, 13, 21});
  }
  return op;
}

inline MatMul draw_matmul(Random& random) {
  MatMul op;
  op.dtype = draw_dtype(random), op.batch = random.among({1, 1, 3});
  op.repeats_a = random.one_in(4), op.repeats_b = random.one_in(4);
  for (auto* size : {&op.rows, &op.depth, &op.columns})
    *size = random.among({1, 3, 8, 15, 32, 40, 70});
  return op;
}

}  // namespace mtlconv::test
