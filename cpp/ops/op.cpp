#include "ops/op.h"

namespace mtlconv::detail {

void Operation::check_operands(const char* op) const {
  std::vector<Operand> all = inputs();
  all.push_back(output());
  for (const auto& [shape, type] : all) {
    if (shape.empty() || shape.size() > kMostAxes) {
      refuse(op, "an operand has shape ", shape, ", but the limit is ", kMostAxes, " axes");
    }
    check_countable(op, "an operand", shape);
    if (element_count(shape) == 0) refuse(op, "an operand of shape ", shape, " is empty");
  }
  if (largest() < kElementLimit) return;
  // Parts start at a multiple of 16 bytes.
  const auto one = leading(1);
  const bool is_aligned =
      one && element_count(one->output().shape) % 8 == 0 &&
      std::all_of(all.begin(), all.end(), [](const Operand& operand) {
        return operand.shape[0] == 1 || element_count(operand.shape) / operand.shape[0] % 8 == 0;
      });
  if (one && leading(is_aligned ? 1 : 8)->largest() < kElementLimit) return;
  refuse(
      op, "an operand has ", largest(), " elements, but the limit is under 2^31",
      one ? " for one index of the first axis, or for 8 unless its size is a multiple of 8" : "");
}

}  // namespace mtlconv::detail
