// A shader that runs a dense op in one launch, with a thread for each tile of the output.
#pragma once

#include <cmath>

#include "gpu/shader.h"

namespace mtlconv::gpu {

class TiledShader : public Shader {
 public:
  TiledShader(const std::type_info& op_type, const char* stem, const char* kernel,
              Platforms platforms = Platforms::all)
      : Shader(op_type, stem, kernel, {0, 0, false, platforms}) {}

  void offer(const Operation& op, Choices& choices) const final {
    const auto made = op.is_dense() ? launch(op) : std::nullopt;
    if (!made) return;
    const Machine& machine = backend->machine;
    const Grid grid = {std::ceil(made->tiles / 128.), 128, 0, op.bytes() * machine.uncached_share,
                       op.dtype};
    choices.push_back({this, estimate_seconds(machine, grid, made->work)});
  }

  std::optional<Paths> paths(const Operation& op, const Choice&) const final {
    const auto made = launch(op);
    return made ? std::optional(made->paths) : std::nullopt;
  }

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const final {
    Launch made = launch(op).value();
    for (const int constant : made.constants) made.bindings.push_back(packed->buffers[constant]);
    Step step = streaming_step(pipeline(op), made.bindings, made.params, made.tiles, op.bytes());
    step.seconds = std::max(step.seconds, choice.seconds);
    Program program;
    program.add(std::move(step));
    return program;
  }

 protected:
  struct Launch {
    std::vector<std::byte> params;
    int64_t tiles;
    std::vector<Binding> bindings = {};
    std::vector<int> constants = {};  // Those that are bound after them.
    Work work = {};
    Paths paths = {};
  };
  // Nothing for an op that it cannot run.
  virtual std::optional<Launch> launch(const Operation& op) const = 0;
};

}  // namespace mtlconv::gpu
