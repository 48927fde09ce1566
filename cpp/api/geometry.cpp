#include "api/geometry.h"

#include <algorithm>

#include "base/shapes.h"

namespace mtlconv::detail {
namespace {

bool all_within(const Shape& values, std::int64_t least) {
  return std::all_of(values.begin(), values.end(),
                     [=](std::int64_t value) { return value >= least && value < kElementLimit; });
}

Sizes sizes_of(Op op, const char* name, Sizes given, std::int64_t least) {
  const int rank = rank_of(op);
  const bool is_one = given.axes == 0 && given.rows == given.columns;
  if (!(is_one || given.axes == rank || (given.axes == 0 && rank > 1))) {
    refuse(name_of(op), name, " has ", std::max(given.axes, 2), " values, but must have ",
           rank > 1 ? join("1 or ", rank) : "1");
  }
  const Shape all = {given.planes, given.rows, given.columns}, own(all.end() - rank, all.end());
  if (!all_within(own, least)) {
    refuse(name_of(op), name, '=', rank > 1 ? join(own) : join(own[0]), " must be at least ", least,
           " and under 2^31");
  }
  return {rank > 2 ? given.planes : least, rank > 1 ? given.rows : least, given.columns};
}

Padding padding_of(Op op, Padding given, std::int64_t causal) {
  const char* name = name_of(op);
  const int rank = rank_of(op);
  if (given.is_causal && rank > 1) refuse(name, "padding='causal' is for 1-D layers only");
  if (given.is_same) return Padding::same();
  if (given.is_causal) return {0, 0, 0, 0, causal, 0};
  if (given.values != 1 && given.values != rank && given.values != 2 * rank) {
    refuse(name, "padding has ", given.values, " values, but must have 1",
           rank > 1 ? join(", ", rank) : "", " or ", 2 * rank);
  }
  if (rank == 1 && given.values == 2) given.left = given.top;
  if (rank < 3) given.front = given.back = 0;
  if (rank < 2) given.top = given.bottom = 0;
  const Shape planes = {given.front, given.back}, rows = {given.top, given.bottom},
              columns = {given.left, given.right};
  if (!all_within(planes, 0) || !all_within(rows, 0) || !all_within(columns, 0)) {
    refuse(name, "padding=",
           rank == 1 ? join(columns)
                     : join('(', rank > 2 ? join(planes, ", ") : "", rows, ", ", columns, ')'),
           " must be at least 0 and under 2^31");
  }
  return given;
}

}  // namespace

Geometry::Geometry(Op op, const Options& options, std::int64_t taps)
    : stride(sizes_of(op, "stride", options.stride, 1)),
      dilation(sizes_of(op, "dilation", options.dilation, 1)),
      output_padding(sizes_of(op, "output_padding", options.output_padding, 0)),
      padding(padding_of(op, options.padding, dilation.columns * (taps - 1))) {}

}  // namespace mtlconv::detail
