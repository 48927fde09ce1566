// The host's half of shaders/matmul/.
#include "ops/matmul.h"

#include <cmath>

#include "gpu/shader.h"

namespace mtlconv::gpu {

#include "shaders/matmul/matmul.h"
#include "shaders/matmul/matrix_product.h"

namespace {

bool fits_offsets(const MatMul& op) { return op.is_dense() && op.largest() < kElementLimit; }

// For blocks of `bm` x `bn` sums, and loads of `vector` elements.
MatMulParams matmul_params(const MatMul& op, int64_t bm, int64_t bn, int vector) {
  const auto operand = [&](int64_t rows, int64_t columns, bool repeats) {
    return MatMulOperand{uint(rows), uint(columns), repeats ? 0 : uint(rows * columns),
                         columns % vector == 0};
  };
  return {0,
          uint(op.batch),
          operand(op.rows, op.depth, op.repeats_a),
          operand(op.depth, op.columns, op.repeats_b),
          divisor(ceil_div(op.rows, bm)),
          divisor(ceil_div(op.columns, bn))};
}

int64_t blocks_in(const MatMulParams& p) {
  return int64_t{p.batch} * p.row_blocks.value * p.column_blocks.value;
}

std::vector<Binding> matmul_bindings() {
  return {Binding::input(0), Binding::input(1), Binding::output()};
}

class RegisterProduct final : public Shader {
 public:
  RegisterProduct() : Shader(typeid(MatMul), "matmul", "matmul") {}

  void offer(const Operation& op, Choices& choices) const override {
    if (fits_offsets(op.as<MatMul>())) choices.push_back({this, seconds(op.as<MatMul>())});
  }

  std::optional<Paths> paths(const Operation& op, const Choice&) const override {
    const auto& m = op.as<MatMul>();
    if (!fits_offsets(m)) return {};
    return Paths{tiling(m.rows, 4), blocks_in(matmul_params(m, 4, 4, 4)) > kThreads};
  }

  Program program(const Operation& op, const Choice&,
                  const std::shared_ptr<const Packed>&) const override {
    const MatMulParams p = matmul_params(op.as<MatMul>(), 4, 4, 4);
    Step step = streaming_step(pipeline(op), matmul_bindings(), bytes_of(p), blocks_in(p), 0);
    step.seconds = seconds(op.as<MatMul>());
    Program program;
    program.add(std::move(step));
    return program;
  }

 private:
  static constexpr int kThreads = 128;  // As streaming_step() has it.

  double seconds(const MatMul& op) const {
    const MatMulParams p = matmul_params(op, 4, 4, 4);
    const double steps = std::ceil(op.depth / 4.0), size = double(size_of(op.dtype));
    const double loads = (p.a.aligned ? 4 : 16) + (p.b.aligned ? 4 : 16);
    Work work;
    work.instructions = 100 + steps * (110 + 4 * loads);
    work.near_bytes = steps * loads * 4 * size;
    work.far_bytes = (steps + 1) * 16 * size;
    work.round_trips = steps;
    work.registers = 72;
    const double groups = std::ceil(double(blocks_in(p)) / kThreads);
    return estimate_seconds(backend->machine, {groups, kThreads, 0, op.bytes(), op.dtype}, work);
  }
};

struct ProductTile {
  const char* name;
  Platforms platforms;
  DType dtype;
  int bm, bn, bk, wm, wn, stages;
  bool gathers;
};

class MatrixProduct final : public Shader {
 public:
  MatrixProduct(ProductTile t, bool on_apple)
      : Shader(typeid(MatMul), "matrix_product", t.name,
               {32 * t.wm * t.wn,
                MATRIX_SLOTS(on_apple, int(size_of(t.dtype)), t.bm, t.bn, t.bk, t.wm, t.wn,
                             t.stages, false, 0),
                true, t.platforms}),
        tile_(t),
        on_apple_(on_apple) {}

  void offer(const Operation& op, Choices& choices) const override {
    const auto& m = op.as<MatMul>();
    if (can_run(m)) choices.push_back({this, seconds(m), 0, needs.threads});
  }

  std::optional<Paths> paths(const Operation& op, const Choice&) const override {
    const auto& m = op.as<MatMul>();
    if (!can_run(m)) return {};
    return Paths{tiling(m.rows, tile_.bm), tiling(m.columns, tile_.bn), tiling(m.depth, tile_.bk),
                 m.depth > tile_.stages * tile_.bk};
  }

  Program program(const Operation& op, const Choice&,
                  const std::shared_ptr<const Packed>&) const override {
    const MatMulParams p = params(op.as<MatMul>());
    Program program;
    program.add({pipeline(op), matmul_bindings(), bytes_of(p), uint(blocks_in(p)),
                 uint(needs.threads), seconds(op.as<MatMul>())});
    return program;
  }

 private:
  MatMulParams params(const MatMul& op) const {
    return matmul_params(op, tile_.bm, tile_.bn, int(16 / size_of(op.dtype)));
  }

  bool can_run(const MatMul& op) const {
    if (op.dtype != tile_.dtype || !fits_offsets(op)) return false;
    const MatMulParams p = params(op);
    return tile_.gathers || (p.a.aligned && p.b.aligned);
  }

  double seconds(const MatMul& op) const {
    const MatMulParams p = params(op);
    const double bm = tile_.bm, bn = tile_.bn, bk = tile_.bk, threads = needs.threads;
    const double size = double(size_of(op.dtype)), steps = std::ceil(op.depth / bk);
    const double sums = bm * bn / threads, bytes = (bm + bn) * bk * size / threads;
    const double loads = bk / threads *
                         (bm * (p.a.aligned ? size / 16 : 1) +  //
                          bn * (p.b.aligned ? size / 16 : 1));
    const bool waits = on_apple_ || (size == 2 && !(p.a.aligned && p.b.aligned));
    // NVIDIA's float32 tile shares operands only along the rows and columns of a grid of its
    // lanes, and its products are long enough to hide the loads.
    const bool by_fma = !on_apple_ && size == 4;
    const double tm = bm / tile_.wm, tn = bn / tile_.wn, wide = tn >= 64 ? 8 : 4;
    const double operands = by_fma ? 0.6 * (tm * wide + tn * 32 / wide) : tm + tn;
    Work work;
    work.instructions = 150 + steps * (80 + 10 * loads) + sums * (p.b.aligned ? 6 : 18);
    work.matrix_multiplies = steps * sums * bk;
    work.near_bytes = steps * (bytes + bk * size / 32 * operands) + 8 * sums;
    work.far_bytes = steps * bytes * 0.5 + sums * size;
    work.round_trips = by_fma ? 0.3 : 1 + steps / (waits ? 1 : tile_.stages - 0.5);
    work.registers = by_fma ? std::min(32 + 2 * sums, 255.0) : 50 + 1.4 * sums;
    const Grid grid = {double(blocks_in(p)), needs.threads, needs.slots * 16, op.bytes(), op.dtype};
    return estimate_seconds(backend->machine, grid, work);
  }

  ProductTile tile_;
  bool on_apple_;
};

}  // namespace

void add_matmul(GpuBackend& backend) {
  constexpr DType f32 = DType::float32, f16 = DType::float16;
#define ADD_PRODUCT(name, platforms, dtype, T, ...)                                        \
  backend.add<MatrixProduct>(ProductTile{#name, Platforms::platforms, dtype, __VA_ARGS__}, \
                             backend.limits().platform == Platforms::apple);
  MATRIX_PRODUCT_VARIANTS(ADD_PRODUCT)
  backend.add<RegisterProduct>();
}

}  // namespace mtlconv::gpu
