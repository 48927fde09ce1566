#include "gpu/copy/kernel.h"

namespace mtlconv::gpu {

bool CopyShader::Part::reads_fours(int index) const {
  const Axis& axis = axes[index];
  int64_t all = from | axis.size | axis.start | axis.extent;
  for (int i = 0; i < rank; ++i) all |= i == index ? 0 : axes[i].from;
  const bool keeps_order = !axis.pads() || mode == PaddingMode::zeros || mode == PaddingMode::wrap;
  return from_aligned && axis.from == 1 && axis.step == 1 && keeps_order && all % 4 == 0;
}

bool CopyShader::Part::writes_fours(int index) const {
  int64_t all = to | axes[index].size;
  for (int i = 0; i < rank; ++i) all |= i == index ? 0 : axes[i].to;
  return to_aligned && axes[index].to == 1 && all % 4 == 0;
}

void CopyShader::offer(const Operation& op, Choices& choices) const {
  if (op.as<Copy>().from_dtype != from_ || op.dtype != to_) return;
  const Part walk(op.as<Copy>());
  if (const double factor = slowdown(walk); factor > 0) {
    choices.push_back({this, streaming_seconds(backend->machine, factor * bytes(walk))});
  }
}

std::optional<Paths> CopyShader::paths(const Operation& op, const Choice&) const {
  const Part walk(op.as<Copy>());
  return slowdown(walk) > 0 ? std::optional(branches(walk)) : std::nullopt;
}

Program CopyShader::program(const Operation& op, const Choice&,
                            const std::shared_ptr<const Packed>&) const {
  Program program;
  cover(program, op.as<Copy>(), Part(op.as<Copy>()));
  return program;
}

// Halves the walk along its longest reach until 32-bit offsets cover it.
void CopyShader::cover(Program& program, const Copy& op, Part walk) const {
  int64_t lowest = walk.from, inputs = 0, outputs = 0;
  std::array<int64_t, kMostAxes> reaches = {};
  for (int i = 0; i < walk.rank; ++i) {
    const CopyWalk::Axis& axis = walk.axes[i];
    const int64_t input = ((axis.pads() ? axis.extent : axis.size) - 1) * axis.from;
    const int64_t output = (axis.size - 1) * axis.to;
    lowest += std::min<int64_t>(input, 0), inputs += std::abs(input), outputs += output;
    // Any part of an axis that pads may read all of its source.
    reaches[i] = std::max(axis.pads() ? 0 : std::abs(input), output);
  }
  if (inputs >= kElementLimit || outputs >= kElementLimit / 2) {
    const int index = int(std::max_element(reaches.begin(), reaches.end()) - reaches.begin());
    const int64_t whole = walk.axes[index].size;
    const int64_t half = whole > 4 ? round_up<int64_t>(whole / 2, 4) : whole / 2;
    Part rest = walk;
    walk.narrow(index, 0, half), rest.narrow(index, half, whole - half);
    cover(program, op, walk);
    return cover(program, op, rest);
  }
  // The bindings keep their alignment.
  lowest -= lowest % 8;
  Step step = streaming_step(
      pipeline(op),
      {Binding::input(0) + lowest * size_of(from_), Binding::output() + walk.to * size_of(to_)}, {},
      1, slowdown(walk) * bytes(walk));
  walk.from -= lowest;
  launch(walk, op, step);
  program.add(std::move(step));
}

}  // namespace mtlconv::gpu
