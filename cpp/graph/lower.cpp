#include "graph/lower.h"

#include "ops/concatenation.h"

namespace mtlconv::detail {

Program lower(const Operation& op, const std::function<Program(const Operation&)>& plan) {
  Program program;
  if (typeid(op) == typeid(Concatenation)) {
    int index = 0;
    for (const Copy& copy : op.as<Concatenation>().copies()) {
      program.append(plan(copy), {Binding::input(index++)}, Binding::output());
    }
    return program;
  }
  const auto one = op.largest() < kElementLimit ? nullptr : op.leading(1);
  if (!one) return plan(op);
  // No device holds such operands, and their parts would be millions. This fails if it is ever run.
  if (op.bytes() > 0x1p44) return program.add_scratch(std::size_t(op.bytes())), program;

  std::int64_t most = (kElementLimit - 1) / one->largest();
  if (most > 8) most -= most % 8;  // So each part is aligned.
  const auto two = op.leading(2);
  const auto step = [](const Operand& a, const Operand& b) {
    return (element_count(b.shape) - element_count(a.shape)) * size_of(a.dtype);
  };
  const std::int64_t count = op.output().shape[0];
  for (std::int64_t first = 0; first < count; first += most) {
    std::array<Binding, kMostInputs> inputs;
    for (std::size_t i = 0; i < op.inputs().size(); ++i) {
      inputs[i] = Binding::input(int(i)) + first * step(one->inputs()[i], two->inputs()[i]);
    }
    program.append(plan(*op.leading(std::min(most, count - first))), inputs,
                   Binding::output() + first * step(one->output(), two->output()));
  }
  return program;
}

}  // namespace mtlconv::detail
