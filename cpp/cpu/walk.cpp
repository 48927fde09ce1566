#include "cpu/walk.h"

namespace mtlconv::cpu {

void WalkKernel::offer(const Operation& op, Choices& choices) const {
  if (op.is_dense()) choices.push_back({this, threaded_seconds(seconds(op))});
}

Program WalkKernel::program(const Operation& op, const Choice& choice,
                            const std::shared_ptr<const Packed>& packed) const {
  Setting setting = {isa_, seconds(op), {}};
  for (const Binding& buffer : packed->buffers) {
    setting.constants.push_back(static_cast<const float*>(buffer.constant->host));
  }
  std::vector<Binding> bindings(op.inputs().size() + 1, Binding::output());
  for (std::size_t i = 0; i + 1 < bindings.size(); ++i) bindings[i] = Binding::input(int(i));
  const std::shared_ptr<const Walk> walk(recipe_.make(op, setting));
  return program_of(choice, std::move(bindings), [walk](const Addresses& at) { walk->run(at); });
}

void add_walks(Kernels& kernels, const std::vector<const Isa*>& isas,
               const WalkKernel::Recipe& recipe) {
  for (const Isa* isa : isas) kernels.emplace_back(new WalkKernel(recipe, *isa));
}

}  // namespace mtlconv::cpu
