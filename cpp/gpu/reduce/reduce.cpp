// The host's half of shaders/reduce/reduce.metal.
#include "ops/reduce.h"

#include "gpu/reduce/grouped_shader.h"

namespace mtlconv::gpu {

#include "shaders/reduce/reduce.h"

namespace {

class ReduceShader final : public GroupedShader {
 public:
  ReduceShader(const char* kernel_name, int fours)
      : GroupedShader(typeid(Reduce), "reduce", kernel_name, fours,
                      fours == STACKED || fours >= DEEP ? Turns::one : Turns::any) {}

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>&) const override {
    using Kind = Reduce::Kind;
    const auto& reduce = op.as<Reduce>();
    const Grouped::Folded f = reduce.folded().value();
    const TeamGrid grid = grid_for(reduce, choice.threads, choice.splits);
    const int64_t splits = grid.teams.splits.value;
    const bool is_extreme = reduce.kind == Kind::max || reduce.kind == Kind::min;
    const bool is_norm = reduce.kind == Kind::norm;
    const float sign = reduce.kind == Kind::min ? -1 : 1;
    const float factor = reduce.kind == Kind::mean ? float(1.0 / double(f.size())) : sign;

    Program program;
    const Binding parts =
        splits > 1 ? program.add_scratch(f.groups() * splits * sizeof(float)) : Binding();
    const ReduceParams p = {0, grid.teams, is_extreme, is_norm, is_norm && splits == 1, factor};
    program.add({pipeline(op),
                 {Binding::input(0), splits > 1 ? Binding() : Binding::output(), parts},
                 bytes_of(p),
                 grid.groups,
                 grid.threads,
                 first_seconds(reduce, grid)});
    if (splits == 1) return program;

    auto code = backend->pipeline(family, join("reduce_parts", type_of(op.dtype).suffix));
    const int threads = std::min(choice.threads, code->max_threads);
    const TeamGrid last = team_grid({f.groups(), 1, 1, splits}, SINGLE,
                                    {std::min<int64_t>(splits, threads), 1, 1, true}, threads, 1);
    program.add({std::move(code),
                 {parts, Binding::output(), Binding()},
                 bytes_of(ReduceParams{0, last.teams, is_extreme, false, is_norm, sign}),
                 last.groups,
                 last.threads,
                 parts_seconds(grid)});
    return program;
  }

 private:
  // In float32 the others already reach the memory's limit.
  bool takes(const Operation& op) const override {
    return layout < DEEP || op.dtype == DType::float16;
  }

  double seconds(const Grouped& op, const TeamGrid& grid) const override {
    return first_seconds(op, grid) + (grid.teams.splits.value > 1 ? parts_seconds(grid) : 0);
  }
  double first_seconds(const Grouped& op, const TeamGrid& grid) const {
    const Teams& t = grid.teams;
    return launch_seconds(grid, op.dtype,
                          {double(t.turns), 0, 2.4, 1, 0, 1 + 1. / t.rows / t.width});
  }
  // With a thread for each part, a part costs what many more bytes would.
  double parts_seconds(const TeamGrid& grid) const {
    const Teams& t = grid.teams;
    return streaming_seconds(backend->machine, 77. * t.outer * t.inner * t.splits.value);
  }
};

}  // namespace

void add_reduce(GpuBackend& backend) {
#define ADD_REDUCE(name, LAYOUT) backend.add<ReduceShader>("reduce_" #name, LAYOUT);
  LAYOUTS(ADD_REDUCE)
  DEEP_LAYOUTS(ADD_REDUCE)
}

}  // namespace mtlconv::gpu
