#include "runtime/planner.h"

#include "ops/copy.h"
#include "runtime/first_use.h"

namespace mtlconv::detail {
namespace {

Choices offers(const Backend& backend, const Operation& op) {
  Choices choices;
  choices.reserve(16);
  for (const auto& kernel : backend.kernels) {
    if (kernel->kind == typeid(op)) kernel->offer(op, choices);
  }
  return choices;
}

// Calls visit(index, copy) for each operand that is a slice, with the copy that makes it dense or,
// for the output, whose index is -1, that puts it in its place.
template <typename Visit>
void for_each_slice(const Operation& op, Visit visit) {
  const std::vector<Operand> inputs = op.inputs();
  for (int index = -1; index < int(inputs.size()); ++index) {
    const auto [shape, dtype] = index < 0 ? op.output() : inputs[index];
    const Slice slice = index < 0 ? op.output_slice : op.input_slices[index];
    if (slice.is_dense()) continue;
    Copy copy({element_count(shape) / shape.back(), shape.back()}, dtype, dtype);
    (index < 0 ? copy.output_slice : copy.input_slices[0]) = slice;
    visit(index, copy);
  }
}

}  // namespace

Choices rank(const Backend& backend, const Operation& op) {
  backend.check_usable();
  check_floating("plan", op.dtype);
  op.validate();
  Choices choices = offers(backend, op);
  // So a kernel need not know of slices. Those of Copy take them all.
  if (!op.is_dense() && typeid(op) != typeid(Copy)) {
    double copying = 0;
    for_each_slice(op,
                   [&](int, const Copy& copy) { copying += rank(backend, copy).at(0).seconds; });
    Choice dense;
    dense.densifies = true;
    for (Choice choice : offers(backend, *as_seen(op, dense))) {
      choice.densifies = true;
      choice.seconds += copying;
      choices.push_back(choice);
    }
  }
  std::stable_sort(choices.begin(), choices.end(),
                   [](const Choice& a, const Choice& b) { return a.seconds < b.seconds; });
  return choices;
}

Choice first_usable(Backend& backend, const Encoder& encoder, const Operation& op,
                    const Choices& choices, const char* caller, bool forced) {
  std::optional<std::string> reason;
  for (const Choice& choice : choices) {
    reason = obstacle(backend, op, choice, encoder.may_wait(), !forced && choices.size() > 1);
    if (!reason) return choice;
  }
  const std::string message =
      join(caller, forced ? ": the forced kernel is not" : ": no kernel is", " usable on ",
           backend.name, ": ", reason.value_or("none fits the device's limits"));
  if (forced) throw DeviceError(message);
  throw NoUsableKernel(message);
}

std::unique_ptr<Operation> as_seen(const Operation& op, const Choice& choice) {
  auto seen = op.clone();
  if (choice.densifies) seen->input_slices.fill(seen->output_slice = {});
  return seen;
}

Program compile(Backend& backend, Encoder& encoder, const Operation& op, const Choice& choice,
                const std::shared_ptr<const Packed>& packed) {
  Program program, last;
  // No GPU holds such operands, and their steps would be millions. This fails if it is ever run.
  if (!backend.is_host && op.bytes() > 0x1p44) {
    program.add_scratch(std::size_t(op.bytes()));
    return program;
  }
  if (op.is_dense()) return choice.kernel->program(op, choice, packed);
  std::array<Binding, kMostInputs> inputs;
  for (int i = 0; i < kMostInputs; ++i) inputs[i] = Binding::input(i);
  Binding output = Binding::output();
  for_each_slice(op, [&](int index, const Copy& copy) {
    Binding& binding = index < 0 ? output : inputs[index];
    if (!choice.densifies) {
      const Slice slice = index < 0 ? op.output_slice : op.input_slices[index];
      binding.offset = slice.before * size_of(copy.dtype);
      return;
    }
    binding = program.add_scratch(element_count(copy.from) * size_of(copy.dtype));
    Program copier = plan(backend, encoder, copy, "copy");
    if (index >= 0) return program.append(std::move(copier), {Binding::input(index)}, binding);
    last = std::move(copier);
  });
  program.append(choice.kernel->program(*as_seen(op, choice), choice, packed), inputs, output,
                 !op.output_slice.is_dense());
  program.append(std::move(last), {output}, Binding::output());
  return program;
}

Program plan(Backend& backend, Encoder& encoder, const Operation& op, const char* caller,
             const Constants& constants) {
  const Choice choice = first_usable(backend, encoder, op, rank(backend, op), caller);
  return compile(backend, encoder, op, choice,
                 choice.kernel->pack(*as_seen(op, choice), constants, choice, encoder));
}

}  // namespace mtlconv::detail
