// One way to run some ops of one kind on one back end.
#pragma once

#include <optional>
#include <typeinfo>

#include "runtime/encoder.h"

namespace mtlconv::detail {

class Kernel;

// A kernel with its settings for one op.
struct Choice {
  const Kernel* kernel = nullptr;
  double seconds = 0;  // Estimated.
  int packing = 0;     // Choices for the same constants with equal numbers share the packed ones.
  int threads = 0;     // In a threadgroup; 0 if the kernel sees to that.
  int splits = 1;
  bool densifies = false;  // Whether slices reach the kernel as dense copies. The planner sets it.
  double packing_seconds = 0;  // On the host, where that is far more than a copy's.

  bool launches_as(const Choice& other) const {
    return kernel == other.kernel && threads == other.threads && splits == other.splits;
  }
};
using Choices = std::vector<Choice>;

// Constants as some kernels read them.
struct Packed {
  virtual ~Packed() = default;
  std::vector<Binding> buffers;
};

// Every op that it is given is valid, and of its `kind`. An operand's binding is at its first
// element, so of a slice a kernel needs only the pitch and the alignment.
class Kernel {
 public:
  Kernel(const std::type_info& op_type, std::string kernel_name)
      : kind(op_type), name(std::move(kernel_name)) {}
  virtual ~Kernel() = default;

  // Appends each way in which it can run `op`, without touching the device.
  virtual void offer(const Operation& op, Choices& choices) const = 0;
  // By default, a buffer of float32 for each constant.
  virtual std::shared_ptr<const Packed> pack(const Operation&, const Constants& constants,
                                             const Choice&, Encoder& encoder) const {
    auto packed = std::make_shared<Packed>();
    for (const auto& values : constants) packed->buffers.push_back(encoder.constant(values));
    return packed;
  }
  virtual Program program(const Operation& op, const Choice& choice,
                          const std::shared_ptr<const Packed>& packed) const = 0;

  // The rest is for the first-use check.

  // Builds its code, or throws DeviceError, and returns the largest threadgroup that it may have.
  virtual int build(const Operation&) const { return 0; }
  // The branches that it takes beyond those that Operation::paths() tells apart; nothing if it
  // cannot run `op` with the settings of `choice`.
  virtual std::optional<Paths> paths(const Operation& op, const Choice&) const {
    Choices choices;
    offer(op, choices);
    return choices.empty() ? std::nullopt : std::optional(Paths());
  }
  // A part of its work that is another kernel's, and is checked as an op of its own.
  struct Delegated {
    std::unique_ptr<Operation> op;
    Choice choice;
  };
  virtual Delegated delegated(const Operation&) const { return {}; }
  // Whether a NaN in its first input takes it down a branch that finite values do not.
  virtual bool branches_on_nan() const { return false; }

  const std::type_info& kind;
  const std::string name;
};

}  // namespace mtlconv::detail
