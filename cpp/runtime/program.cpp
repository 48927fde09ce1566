#include "runtime/program.h"

namespace mtlconv::detail {

void Program::add(Step step) {
  if (step.bindings.size() > kMostBindings) {
    throw std::logic_error(join(step.pipeline->name, " has over ", kMostBindings, " buffers"));
  }
  const auto is_output = [](const Binding& each) { return each.kind == Binding::Kind::output; };
  for (const Binding& each : step.bindings) {
    if (!is_output(each)) continue;
    written_.resize(std::max<std::size_t>(written_.size(), each.index + 1));
    step.continues |= written_[each.index];
  }
  for (const Binding& each : step.bindings) {
    if (is_output(each)) written_[each.index] = true;
  }
  steps_.push_back(std::move(step));
}

Binding Program::add_scratch(std::size_t bytes) {
  scratch_.push_back(bytes);
  return {Binding::Kind::scratch, int(scratch_.size()) - 1};
}

void Program::append(Program other, const std::array<Binding, kMostInputs>& inputs,
                     const Binding& output, bool is_slice) {
  using Kind = Binding::Kind;
  for (Step& step : other.steps_) {
    for (Binding& binding : step.bindings) {
      if (binding.kind == Kind::scratch) {
        binding.index += int(scratch_.size());
      } else if (binding.kind == Kind::input || binding.kind == Kind::output) {
        binding = (binding.kind == Kind::input ? inputs[binding.index] : output) + binding.offset;
      }
    }
    step.continues |= is_slice;
    add(std::move(step));
  }
  scratch_.insert(scratch_.end(), other.scratch_.begin(), other.scratch_.end());
}

std::ostream& operator<<(std::ostream& stream, const Program& program) {
  constexpr const char* kKinds[] = {"nothing", "input", "output", "scratch", "constant"};
  for (const Step& step : program.steps()) {
    stream << step.pipeline->name << ' ' << step.groups << 'x' << step.threads << ':';
    for (const Binding& binding : step.bindings) {
      stream << ' ' << kKinds[int(binding.kind)];
      if (binding.index > 0) stream << binding.index;
      if (binding.offset > 0) stream << '+' << binding.offset;
    }
    stream << '\n';
  }
  return stream;
}

}  // namespace mtlconv::detail
