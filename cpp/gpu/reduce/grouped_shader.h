// What the host halves of reductions and norms share: the teams of shaders/reduce/teams.h.
#pragma once

#include "gpu/shader.h"
#include "ops/grouped.h"

namespace mtlconv::gpu {

#include "shaders/reduce/teams.h"

// One launch.
struct TeamGrid {
  Teams teams;
  uint groups, threads;
  int64_t team_size() const { return int64_t{teams.lanes.value} * teams.down.value; }
};

// The threads that a box has on the width, on `inner` and on the rows. It fills up on `outer`.
struct TeamBox {
  int64_t lanes, across, down;
  bool on_row;
};

// Makes at most `splits` parts of a group, none of them empty.
TeamGrid team_grid(const Grouped::Folded& f, int layout, TeamBox box, int threads, int splits);

// That a kernel's teams may take.
enum class Turns { one, any };

class GroupedShader : public Shader {
 public:
  GroupedShader(const std::type_info& op_type, const char* stem, std::string kernel_name, int fours,
                Turns turns)
      : Shader(
            op_type, stem, std::move(kernel_name),
            {0, LAYOUT_THREADS(fours), false, fours >= DEEP ? Platforms::nvidia : Platforms::all}),
        layout(fours),
        allowed(turns) {}

  void offer(const Operation& op, Choices& choices) const final;
  std::optional<Paths> paths(const Operation& op, const Choice& choice) const final;

 protected:
  virtual bool takes(const Operation&) const { return true; }
  // Of all its launches.
  virtual double seconds(const Grouped& op, const TeamGrid& grid) const = 0;

  TeamGrid grid_for(const Grouped& op, int threads, int splits) const;

  // What each thread of a launch does, beside finding its place.
  struct Passes {
    double loads, stores;  // In turns.
    double arithmetic;     // Instructions for each value that it loads.
    double pools;
    double waits;   // For further loads.
    double sweeps;  // How often the whole launch moves the input's size to or from memory.
  };
  double launch_seconds(const TeamGrid& grid, DType dtype, const Passes& passes) const;

  const int layout;
  const Turns allowed;

 private:
  bool can_run(const Operation& op) const;
  bool can_launch(const TeamGrid& grid) const;
};

}  // namespace mtlconv::gpu
