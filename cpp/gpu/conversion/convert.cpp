// The host's half of shaders/conversion/convert.metal.
#include "gpu/shader.h"
#include "ops/conversion.h"

namespace mtlconv::gpu {

#include "shaders/conversion/convert.h"

namespace {

// Images, pixels and slices.
using Counts = std::array<int64_t, 3>;

// One tensor of a conversion, with the 64-bit strides that the kernels do without.
struct Side {
  Side(const Conversion& c, bool is_sliced, DType dtype)
      : size(size_of(dtype)),
        padded(is_sliced),
        aligned(is_sliced || c.channels % 4 == 0),
        strides(is_sliced ? Counts{4, 4 * c.batch, 4 * c.batch * c.pixels}
                          : Counts{c.pixels * c.channels, c.channels, 4}) {}
  int64_t byte_offset(const Counts& at) const {
    return (at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2]) * size;
  }
  // A stride that overflows here belongs to an axis of which the step has only one index.
  Strides narrowed() const {
    return {uint(strides[0]), uint(strides[1]), uint(strides[2]), padded, aligned};
  }

  std::size_t size;
  bool padded, aligned;
  Counts strides;
};

class Convert final : public Shader {
 public:
  Convert(DType from, DType to)
      : Shader(typeid(Conversion), "convert",
               join("convert", type_of(from).suffix, type_of(to).suffix)),
        from_(from),
        to_(to) {}

  std::string entry(const Operation&) const override { return name; }

  void offer(const Operation& op, Choices& choices) const override {
    const auto& c = op.as<Conversion>();
    if (c.from_dtype != from_ || c.dtype != to_ || !c.is_dense()) return;
    choices.push_back(
        {this, streaming_seconds(backend->machine, 8. * c.batch * c.pixels * c.channels)});
  }

  Program program(const Operation& op, const Choice&,
                  const std::shared_ptr<const Packed>&) const override {
    const auto& c = op.as<Conversion>();
    Program program;
    cover(program, c, {}, {c.batch, c.pixels, ceil_div<int64_t>(c.channels, 4)});
    return program;
  }

 private:
  std::pair<Side, Side> sides(const Conversion& c) const {
    return {Side(c, !c.to_slices, from_), Side(c, c.to_slices, to_)};
  }

  // Halves the box along its longest reach until 32-bit offsets cover it.
  void cover(Program& program, const Conversion& c, Counts first, Counts counts) const {
    const auto [from, to] = sides(c);
    Counts reach;
    for (int i = 0; i < 3; ++i)
      reach[i] = (counts[i] - 1) * std::max(from.strides[i], to.strides[i]);
    if (reach[0] + reach[1] + reach[2] < kElementLimit / 2)
      return program.add(step(c, first, counts));
    const auto axis = std::max_element(reach.begin(), reach.end()) - reach.begin();
    const int64_t whole = counts[axis];
    counts[axis] = whole > 16 ? round_up<int64_t>(whole / 2, 8) : whole / 2;
    cover(program, c, first, counts);
    first[axis] += counts[axis];
    counts[axis] = whole - counts[axis];
    cover(program, c, first, counts);
  }

  Step step(const Conversion& c, const Counts& first, const Counts& counts) const {
    const auto [from, to] = sides(c);
    ConvertParams p = {};
    p.batch = uint(counts[0]);
    p.channels = uint(std::min(4 * counts[2], c.channels - 4 * first[2]));
    p.slices = divisor(counts[2]);
    p.pixels = divisor(counts[1]);
    p.from = from.narrowed();
    p.to = to.narrowed();
    const int64_t threads = counts[0] * counts[1] * counts[2];
    return streaming_step(
        pipeline(c),
        {Binding::input(0) + from.byte_offset(first), Binding::output() + to.byte_offset(first)},
        bytes_of(p), threads, 32. * threads);
  }

  DType from_, to_;
};

}  // namespace

void add_convert(GpuBackend& backend) { backend.add_for_type_pairs<Convert>(); }

}  // namespace mtlconv::gpu
