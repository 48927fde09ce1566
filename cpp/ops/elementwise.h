// A short chain of arithmetic over a few broadcast operands, in one pass over memory. It is worked
// out in float32 whatever the type.
#pragma once

#include <optional>

#include "ops/op.h"

namespace mtlconv::detail {

#include "../../shaders/elementwise/instruction.h"

struct Instruction {
  Opcode code = Opcode::load;
  int source = FROM_NUMBER;
  float number = 0;

  bool reads() const { return code != Opcode::save && code < Opcode::abs; }
  bool reads(int operand) const { return reads() && source == operand; }
};

// The code that gives the same with a and b exchanged, or `load` if there is none.
Opcode mirrored(Opcode code);
// Has a chain load what its second step reads, and that step read what was loaded, if it can.
void mirror_first_step(std::vector<Instruction>& steps);

struct Elementwise final : Operation {
  // A caller's chain may be ill conditioned, so shrink() puts a tame one of up to so many steps in
  // its place. That reads every operand, and has every opcode that the caller's has.
  static constexpr std::size_t kMostSampleSteps = 68;

  Shape shape = {1};
  std::vector<Shape> operands;     // Of the same rank, with 1 on the axes along which they repeat.
  std::vector<Instruction> steps;  // The first is a load.

  // The same walk over the fewest axes, at least one. An operand's stride is 0 where it repeats.
  struct Walk {
    Shape sizes;
    std::vector<Shape> strides;
  };
  Walk walk() const;
  bool is_whole(std::size_t operand) const { return operands[operand] == shape; }

  // The result for these operands as every kernel gives it, which is known for plain arithmetic.
  std::optional<float> exactly(const std::array<float, kMostInputs>& values) const;

  // Appends `code` between steps that keep it well conditioned on values of about 1, for tests.
  void append_tamed(Opcode code, int source);

  std::unique_ptr<Operation> clone() const override { return std::make_unique<Elementwise>(*this); }
  void validate() const override;
  std::vector<Operand> inputs() const override;
  Operand output() const override { return {shape, dtype}; }
  Doubles reference(const std::vector<Doubles>& inputs, const Constants&) const override;
  std::vector<std::int64_t> signature() const override;
  Paths paths() const override;
  bool shrink(const Shrinker& shrinker) override;
  std::unique_ptr<Operation> leading(std::int64_t count) const override;

 private:
  void resize(std::size_t axis, std::int64_t size);
  void tame();

  bool is_sample_ = false;
};

}  // namespace mtlconv::detail
