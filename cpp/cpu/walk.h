// What the kernels of the simpler ops share. Each is a walk, compiled once, over an instruction
// set's float32 primitives; float16 is widened and narrowed on the way, within the cache.
#pragma once

#include "cpu/backend.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace mtlconv::cpu {

// An op made ready to run. Its addresses are its inputs' and then its output's.
class Walk {
 public:
  virtual ~Walk() = default;
  virtual void run(const Addresses& at) const = 0;
};

// A kernel on one instruction set, which takes any dense op of its kind.
class WalkKernel final : public Kernel {
 public:
  struct Setting {
    const Isa& isa;
    double seconds;                       // Estimated, on one thread.
    std::vector<const float*> constants;  // Valid only while the walk is made.
  };
  struct Recipe {
    const std::type_info& kind;
    const char* name;
    double (*cycles)(const Operation&);  // If vectors had one lane.
    Walk* (*make)(const Operation&, const Setting&);
  };

  WalkKernel(const Recipe& recipe, const Isa& isa)
      : Kernel(recipe.kind, std::string(recipe.name) + '_' + isa.name),
        recipe_(recipe),
        isa_(isa) {}
  void offer(const Operation& op, Choices& choices) const override;
  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& packed) const override;

 private:
  double seconds(const Operation& op) const {
    return recipe_.cycles(op) / isa_.lanes * kSecondsPerCycle;
  }

  const Recipe recipe_;
  const Isa& isa_;
};
using Setting = WalkKernel::Setting;

void add_walks(Kernels& kernels, const std::vector<const Isa*>& isas,
               const WalkKernel::Recipe& recipe);

// For a walk that is made from (op, setting), and has a static cycles(op).
template <typename Op, typename OpWalk>
WalkKernel::Recipe recipe_of(const char* name) {
  return {typeid(Op), name, [](const Operation& op) { return OpWalk::cycles(op.as<Op>()); },
          [](const Operation& op, const Setting& setting) -> Walk* {
            return new OpWalk(op.as<Op>(), setting);
          }};
}

// An operand of either type, read and written as float32.
struct Elements {
  Elements(const Isa& set, void* address, DType dtype)
      : isa(set), at(address), half(dtype == DType::float16) {}

  char* bytes(Index offset) const { return static_cast<char*>(at) + offset * (half ? 2 : 4); }
  float* floats(Index offset) const { return static_cast<float*>(at) + offset; }
  std::uint16_t* halves(Index offset) const { return static_cast<std::uint16_t*>(at) + offset; }

  // Where they lie, or else in `stage`.
  const float* read(Index offset, Index count, float* stage) const {
    if (!half) return floats(offset);
    isa.widen(halves(offset), stage, count);
    return stage;
  }
  // Where to put results, which then go to write().
  float* target(Index offset, float* stage) const { return half ? stage : floats(offset); }
  void write(Index offset, Index count, const float* results) const {
    if (half) return isa.narrow(results, halves(offset), count);
    if (results != floats(offset)) std::copy_n(results, count, floats(offset));
  }

  const Isa& isa;
  void* const at;
  const bool half;
};

}  // namespace mtlconv::cpu
