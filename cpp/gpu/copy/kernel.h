// What the hosts' halves of the copy families share.
#pragma once

#include "gpu/shader.h"
#include "ops/copy_walk.h"

namespace mtlconv::gpu {

#include "shaders/copy/walk.h"
static_assert(COPY_AXES == kMostAxes);

class CopyShader : public Shader {
 public:
  CopyShader(const char* stem, const char* prefix, DType from, DType to, Needs asks = {})
      : Shader(typeid(Copy), stem, join(prefix, type_of(from).suffix, type_of(to).suffix), asks),
        from_(from),
        to_(to) {}

  std::string entry(const Operation&) const override { return name; }
  void offer(const Operation& op, Choices& choices) const final;
  std::optional<Paths> paths(const Operation& op, const Choice&) const final;
  Program program(const Operation& op, const Choice&,
                  const std::shared_ptr<const Packed>&) const final;

 protected:
  // A walk, and whether each operand's first element is aligned to 4 of them.
  struct Part : CopyWalk {
    explicit Part(const Copy& op)
        : CopyWalk(op),
          from_aligned(op.input_slices[0].before % 4 == 0),
          to_aligned(op.output_slice.before % 4 == 0) {}

    // Whether every four along axis `index` may be one access to the input, or to the output.
    bool reads_fours(int index) const;
    bool writes_fours(int index) const;

    bool from_aligned, to_aligned;
  };

  // How many times longer than the memory limit it takes, or 0 if it cannot run the walk.
  virtual double slowdown(const Part& walk) const = 0;
  virtual Paths branches(const Part& walk) const = 0;
  // Sets the parameters and the threadgroups, for a walk whose offsets fit in 32 bits.
  virtual void launch(const Part& walk, const Copy& op, Step& step) const = 0;

  const DType from_, to_;

 private:
  double bytes(const Part& walk) const {
    return 1. * walk.count() * (size_of(from_) + size_of(to_));
  }
  void cover(Program& program, const Copy& op, Part walk) const;
};

}  // namespace mtlconv::gpu
