// Matrix products, as a convolution where the second operand is a constant.
#include "ops/matmul.h"

#include "api/ops/site.h"

namespace mtlconv::ops {

using namespace detail;

namespace {

Tensor times_constant(const Tensor& x, ArrayView matrix, std::int64_t depth, std::int64_t columns) {
  const std::int64_t rows = element_count(x.shape()) / depth;
  // The rows are one image's pixels, unless that would be past the limit.
  const std::int64_t batch =
      1. * rows * std::max(depth, columns) < kElementLimit ? 1 : x.shape()[0];
  matrix.shape = {1, 1, depth, columns};
  Options options;
  options.weights_layout = WeightsLayout::keras;
  return Conv2d(matrix, {}, options)(reshape(x, {batch, 1, rows / batch, depth}));
}

}  // namespace

Tensor matmul(const Value& a, const Value& b) {
  const Site site("matmul", {a, b});
  Shape left = shape_of(a), right = shape_of(b);
  const auto misfit = [&](const char* why) {
    refuse("matmul", "shapes ", shape_of(a), " and ", shape_of(b), why);
  };
  if (left.empty() || right.empty()) misfit(" must each have an axis");
  const bool has_rows = left.size() > 1, has_columns = right.size() > 1;
  left = with_rank(left, 2);
  if (!has_columns) right.push_back(1);
  MatMul op;
  op.dtype = site.dtype, op.rows = left.end()[-2], op.depth = left.back(),
  op.columns = right.back();
  if (op.depth != right.end()[-2]) misfit(" differ on the axis that is summed over");
  left.resize(left.size() - 2), right.resize(right.size() - 2);
  const Shape batch = broadcast("matmul", left, right);
  Shape shape = batch;
  if (has_rows) shape.push_back(op.rows);
  if (has_columns) shape.push_back(op.columns);
  check_rank("matmul", shape);
  check_countable("matmul", "the result", shape);
  if (op.depth == 0 || element_count(shape) == 0) return site.filled(shape, 0);

  op.batch = element_count(batch);
  op.repeats_a = element_count(left) < op.batch && element_count(left) == 1;
  op.repeats_b = element_count(right) < op.batch && element_count(right) == 1;
  const auto* tensor = std::get_if<Tensor>(&b.held);
  if (element_count(right) == 1 && (!tensor || (site.is_traced() && !tensor->is_traced()))) {
    const HostArray copy = tensor ? on_host(*tensor) : HostArray();
    const ArrayView matrix = tensor ? copy.view() : std::get<ArrayView>(b.held);
    return reshape(times_constant(site.tensor(a), matrix, op.depth, op.columns), shape);
  }
  // An operand that repeats along only some axes of the batch is written out.
  const auto operand = [&](const Value& value, const Shape& own, bool repeats) {
    const Tensor given = site.tensor(value);
    if (repeats || element_count(own) == op.batch) return given;
    Shape whole = batch;
    whole.insert(whole.end(), given.shape().end() - 2, given.shape().end());
    return broadcast_to(given, whole);
  };
  return site.apply(op, {operand(a, left, op.repeats_a), operand(b, right, op.repeats_b)}, shape);
}

}  // namespace mtlconv::ops
