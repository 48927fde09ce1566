// The host's half of shaders/normalize/normalize.metal.
#include "ops/normalize.h"

#include "gpu/reduce/grouped_shader.h"

namespace mtlconv::gpu {

#include "shaders/normalize/normalize.h"

namespace {

bool is_softmax(const Operation& op) {
  return op.as<Normalize>().kind != Normalize::Kind::standardize;
}

std::string normalize_name(bool softmax, const char* variant) {
  return join(softmax ? "softmax_" : "standardize_", variant);
}

Formula formula_of(const Normalize& op) {
  return {op.kind == Normalize::Kind::log_softmax, op.has_scale, op.has_shift, op.eps,
          float(1.0 / double(op.folded()->size()))};
}

std::vector<Binding> normalize_bindings(const Normalize& op, Binding y, Binding parts) {
  return {Binding::input(0), op.has_scale ? Binding::input(1) : Binding(),
          op.has_shift ? Binding::input(1 + op.has_scale) : Binding(), y, parts};
}

class NormalizeInTeams final : public GroupedShader {
 public:
  NormalizeInTeams(bool softmax, const char* variant, int fours, Turns turns)
      : GroupedShader(typeid(Normalize), "normalize", normalize_name(softmax, variant), fours,
                      turns),
        softmax_(softmax) {}

  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>&) const override {
    const auto& norm = op.as<Normalize>();
    const TeamGrid grid = grid_for(norm, choice.threads, choice.splits);
    const int64_t splits = grid.teams.splits.value, groups = norm.folded()->groups();
    Program program;
    const Binding parts =
        splits > 1 ? program.add_scratch(2 * groups * splits * sizeof(float)) : Binding();
    const auto launch = [&](uint each, const Binding& y, double time) {
      program.add({pipeline(op), normalize_bindings(norm, y, parts),
                   bytes_of(NormalizeParams{0, formula_of(norm), grid.teams, each}), grid.groups,
                   grid.threads, time});
    };
    if (splits > 1) launch(0, {}, parts_seconds(norm, grid));
    launch(parts_each(grid), Binding::output(), output_seconds(norm, grid));
    return program;
  }

 private:
  bool takes(const Operation& op) const override { return softmax_ == is_softmax(op); }

  // At least 2, so that the first-use check meets that loop with few parts.
  static uint parts_each(const TeamGrid& grid) {
    const int64_t splits = grid.teams.splits.value;
    return splits > 1 ? uint(std::max<int64_t>(ceil_div(splits, grid.team_size()), 2)) : 0;
  }

  double seconds(const Grouped& op, const TeamGrid& grid) const override {
    return output_seconds(op, grid) + (grid.teams.splits.value > 1 ? parts_seconds(op, grid) : 0);
  }
  double parts_seconds(const Grouped& op, const TeamGrid& grid) const {
    const double turns = grid.teams.turns;
    return launch_seconds(grid, op.dtype, {turns, 0, 6, 2, 0, 1});
  }
  double output_seconds(const Grouped& op, const TeamGrid& grid) const {
    const double turns = grid.teams.turns, each = parts_each(grid);
    if (allowed == Turns::one) return launch_seconds(grid, op.dtype, {1, 1, 5.5, 2, 0, 2});
    if (each > 0) return launch_seconds(grid, op.dtype, {turns, turns, 6, 2, each, 2});
    // The second reading comes from a cache as far as a thread's share is small.
    const double bytes = turns * LAYOUT_VALUES(layout) * size_of(op.dtype);
    const double missed = bytes / (bytes + (layout >= DEEP ? 620 : 180));
    return launch_seconds(grid, op.dtype, {2 * turns, turns, 6, 2, 0, 2 + missed});
  }

  bool softmax_;
};

class NormalizeShortRows final : public Shader {
 public:
  explicit NormalizeShortRows(bool softmax)
      : Shader(typeid(Normalize), "normalize", normalize_name(softmax, "short"),
               {SHORT_THREADS, SHORT_SLOTS}),
        softmax_(softmax) {}

  void offer(const Operation& op, Choices& choices) const override {
    if (can_run(op)) choices.push_back({this, seconds(op.as<Normalize>()), 0, SHORT_THREADS});
  }

  std::optional<Paths> paths(const Operation& op, const Choice&) const override {
    if (!can_run(op)) return {};
    const ShortRowsParams p = params(op.as<Normalize>());
    return Paths{tiling(p.elements, 4 * p.rows * p.width.value)};
  }

  Program program(const Operation& op, const Choice&,
                  const std::shared_ptr<const Packed>&) const override {
    const auto& norm = op.as<Normalize>();
    const ShortRowsParams p = params(norm);
    Program program;
    program.add({pipeline(op), normalize_bindings(norm, Binding::output(), {}), bytes_of(p),
                 groups_of(p), SHORT_THREADS, seconds(norm)});
    return program;
  }

 private:
  bool can_run(const Operation& op) const {
    const Grouped::Folded f = op.as<Normalize>().folded().value();
    return op.is_dense() && op.largest() < kElementLimit && softmax_ == is_softmax(op) &&
           f.rows == 1 && f.width <= SHORT_THREADS;
  }
  static ShortRowsParams params(const Normalize& op) {
    const int64_t width = op.folded()->width;
    return {0, formula_of(op), uint(element_count(op.shape)), divisor(width),
            uint(4 * SHORT_THREADS / std::max<int64_t>(width, 4))};
  }
  static uint groups_of(const ShortRowsParams& p) {
    return uint(ceil_div<int64_t>(p.elements, 4 * p.rows * p.width.value));
  }

  double seconds(const Normalize& op) const {
    const ShortRowsParams p = params(op);
    // Whole SIMD groups work on the rows, however few those are.
    const double width = p.width.value, busy = round_up(p.rows, 32u) / double(SHORT_THREADS);
    Work work;
    work.instructions = 230 + busy * width * 48;
    work.near_bytes = 32 * size_of(op.dtype) + 128 + busy * width * 80;
    work.far_bytes = 32 * size_of(op.dtype);
    work.round_trips = 1 + 0.26 * width;
    work.registers = 40;
    const Grid grid = {double(groups_of(p)), SHORT_THREADS, SHORT_SLOTS * 16, op.bytes(), op.dtype};
    return estimate_seconds(backend->machine, grid, work);
  }

  bool softmax_;
};

}  // namespace

void add_normalize(GpuBackend& backend) {
  for (const bool softmax : {true, false}) {
#define ADD_ONE_TURN(name, LAYOUT) \
  backend.add<NormalizeInTeams>(softmax, #name, LAYOUT, Turns::one);
#define ADD_LONG(name, LAYOUT) \
  backend.add<NormalizeInTeams>(softmax, "long_" #name, LAYOUT, Turns::any);
    LAYOUTS(ADD_ONE_TURN)
    LONG_LAYOUTS(ADD_LONG)
    DEEP_LAYOUTS(ADD_ONE_TURN)
    DEEP_LAYOUTS(ADD_LONG)
    backend.add<NormalizeShortRows>(softmax);
  }
}

}  // namespace mtlconv::gpu
