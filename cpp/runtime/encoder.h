// Where a program's steps go: a device's own queue, or an application's encoder.
#pragma once

#include "runtime/program.h"

namespace mtlconv::detail {

using Inputs = std::array<const Buffer*, kMostInputs>;

// A binding, resolved. The buffer is null for one that is bound to nothing.
struct Argument {
  const Buffer* buffer = nullptr;
  std::size_t offset = 0;
};
using Arguments = std::array<Argument, kMostBindings>;

// The buffers of one run of a program.
struct BoundBuffers {
  const Buffer *const *inputs, *const *outputs;
  const Buffer* arena;  // If not null, it is the only scratch.
  std::vector<std::shared_ptr<Buffer>> scratch = {};

  Arguments of(const Step& step) const {
    Arguments arguments;
    for (std::size_t i = 0; i < step.bindings.size(); ++i) {
      const auto& [kind, index, offset, constant] = step.bindings[i];
      arguments[i] = {kind == Binding::Kind::input     ? inputs[index]
                      : kind == Binding::Kind::output  ? outputs[index]
                      : kind == Binding::Kind::scratch ? (arena ? arena : scratch[index].get())
                                                       : constant.get(),
                      offset};
    }
    return arguments;
  }
};

class Encoder {
 public:
  virtual ~Encoder() = default;

  // `output` overlaps no input that a step reads after it has begun to write.
  void encode(const Program& program, const Inputs& inputs, Buffer& output) {
    const Buffer* const only = &output;
    encode_all(program, inputs.data(), &only);
  }

  // The same for any number of operands. Given an `arena`, that is the program's only scratch.
  void encode_all(const Program& program, const Buffer* const* inputs, const Buffer* const* outputs,
                  const Buffer* arena = nullptr) {
    BoundBuffers buffers = {inputs, outputs, arena};
    if (!arena) {
      for (const std::size_t bytes : program.scratch()) buffers.scratch.push_back(allocate(bytes));
    }
    if (program.recording && replay(program, buffers)) return;
    for (const Step& step : program.steps()) launch(step, buffers.of(step));
  }

  // Memory for the work that goes here. `bytes` may be 0. Both throw OutOfMemory.
  virtual std::shared_ptr<Buffer> allocate(std::size_t bytes) = 0;
  virtual std::shared_ptr<Buffer> upload(const void* data, std::size_t bytes) = 0;
  template <typename T>
  Binding constant(const std::vector<T>& values) {
    return {Binding::Kind::constant, 0, 0, upload(values.data(), values.size() * sizeof(T))};
  }
  // If not, nothing may wait for the device on its behalf, so first-use checks are put off.
  virtual bool may_wait() const { return true; }
  virtual void launch(const Step& step, const Arguments& arguments) = 0;
  // Launches all the steps of a program that has a `recording`, or returns false.
  virtual bool replay(const Program&, const BoundBuffers&) { return false; }
};

}  // namespace mtlconv::detail
