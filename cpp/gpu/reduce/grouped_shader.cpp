#include "gpu/reduce/grouped_shader.h"

#include <cmath>

namespace mtlconv::gpu {
namespace {

// Bounds a threadgroup's time, and the rounding of a thread's running sum.
constexpr int64_t kMostTurns = 1024;

// The sizes of the four axes in a layout's own units.
Grouped::Folded in_items(const Grouped::Folded& f, int layout) {
  return {ceil_div<int64_t>(f.outer, FOURS(layout) == STACKED ? 4 : 1), f.rows,
          f.inner / (FOURS(layout) == ACROSS ? 4 : 1), f.width / (FOURS(layout) == ALONG ? 4 : 1)};
}

int access_bytes(int layout, DType dtype) {
  return int(size_of(dtype)) * (FOURS(layout) == ALONG || FOURS(layout) == ACROSS ? 4 : 1);
}

// The size of the fewest equal pieces of `count` that have at most `most`.
int64_t even_piece(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

// Teams as large as take a group in one turn, if that leaves neighbours `run` accesses side by
// side.
TeamBox team_box(const Grouped::Folded& f, int layout, int64_t threads, int64_t run) {
  const auto [outer, rows, inner, width] = in_items(f, layout);
  const int64_t items = LAYOUT_ITEMS(layout);
  if (rows == 1 || width > threads) {
    int64_t lanes = even_piece(ceil_div(width, items), threads);
    if (lanes * items < width) lanes = std::min(round_up<int64_t>(lanes, 32), threads);
    return {lanes, 1, std::min(rows, threads / lanes), true};
  }
  const int64_t room = threads / width, down = ceil_div(rows, items);
  const int64_t wanted = std::min(std::max(room / down, ceil_div(run, width)), room);
  int64_t across = inner;
  if (wanted < inner) {  // A power of 2 keeps runs on the boundaries of cache lines.
    for (across = 1; 2 * across <= wanted;) across *= 2;
  }
  return {width, across, even_piece(down, room / across), false};
}

}  // namespace

TeamGrid team_grid(const Grouped::Folded& f, int layout, TeamBox box, int threads, int splits) {
  const auto [outer, rows, inner, width] = in_items(f, layout);
  const int64_t items = LAYOUT_ITEMS(layout), layer = box.lanes * box.across * box.down;
  const int64_t stack = std::min(threads / layer, outer), inner_boxes = ceil_div(inner, box.across);
  const int64_t row_turns = ceil_div(width, box.lanes * items);
  const int64_t all_turns = row_turns * ceil_div(rows, box.down * (box.on_row ? 1 : items));
  const int64_t turns = ceil_div<int64_t>(all_turns, splits), parts = ceil_div(all_turns, turns);
  const Teams teams = {
      uint(f.outer),
      uint(f.rows),
      uint(f.inner),
      uint(f.width),
      divisor(box.lanes),
      divisor(box.across),
      divisor(box.down),
      divisor(stack),
      divisor(inner_boxes),
      divisor(parts),
      uint(turns),
      box.on_row,
      divisor(row_turns),
      divisor(box.on_row ? box.lanes : box.down),
      uint(box.on_row ? box.lanes * (f.width / width) : box.down * f.inner * f.width)};
  return {teams, uint(ceil_div(outer, stack) * parts * inner_boxes),
          uint(std::min<int64_t>(round_up<int64_t>(layer * stack, 32), threads))};
}

bool GroupedShader::can_run(const Operation& op) const {
  if (!op.is_dense() || op.largest() >= kElementLimit || !takes(op)) return false;
  const Grouped::Folded f = op.as<Grouped>().folded().value();
  return FOURS(layout) == ALONG     ? f.width % 4 == 0
         : FOURS(layout) == ACROSS  ? f.width == 1 && f.inner % 4 == 0
         : FOURS(layout) == STACKED ? f.outer > 1
                                    : true;
}

bool GroupedShader::can_launch(const TeamGrid& grid) const {
  return allowed == Turns::any || (grid.teams.turns == 1 && grid.teams.splits.value == 1);
}

TeamGrid GroupedShader::grid_for(const Grouped& op, int threads, int splits) const {
  const Grouped::Folded f = op.folded().value();
  const auto with_runs_of = [&](int bytes) {
    const TeamBox box = team_box(f, layout, threads, bytes / access_bytes(layout, op.dtype));
    return team_grid(f, layout, box, threads, splits);
  };
  // Memory is faster in longer runs, but shorter ones make more threadgroups, of fewer turns.
  // A short row that is not whole cache lines stays in one piece.
  const int64_t row_bytes = f.inner * f.width * size_of(op.dtype);
  if (splits > 1) return with_runs_of(row_bytes < 512 && row_bytes % 128 != 0 ? 512 : 128);
  if (layout >= DEEP && allowed == Turns::any) return with_runs_of(128);
  const TeamGrid narrow = with_runs_of(32);
  return narrow.teams.turns == 1 ? narrow : with_runs_of(64);
}

void GroupedShader::offer(const Operation& op, Choices& choices) const {
  if (!can_run(op)) return;
  const auto& grouped = op.as<Grouped>();
  const int most_threads = backend->limits().max_threads;
  // The small ones are for pipelines that allow no more.
  for (int threads = std::min(32, most_threads);
       threads <= std::min(LAYOUT_THREADS(layout), most_threads); threads *= 2) {
    Choice split = {this, INFINITY};
    // A threadgroup takes all of a group's parts in one turn.
    for (int splits = 1; splits <= 16 * threads; splits *= 2) {
      const TeamGrid grid = grid_for(grouped, threads, splits);
      if (!can_launch(grid)) break;
      if (grid.teams.turns > kMostTurns && splits < 16 * threads) continue;
      const Choice choice = {this, seconds(grouped, grid), 0, threads, splits};
      if (splits == 1) choices.push_back(choice);
      if (splits > 1 && choice.seconds < split.seconds) split = choice;
      if (grid.teams.turns == 1) break;
    }
    if (split.splits > 1) choices.push_back(split);
  }
}

std::optional<Paths> GroupedShader::paths(const Operation& op, const Choice& choice) const {
  if (!can_run(op)) return {};
  const TeamGrid grid = grid_for(op.as<Grouped>(), choice.threads, choice.splits);
  if (!can_launch(grid)) return {};
  const Teams& t = grid.teams;
  const int64_t team = grid.team_size(), splits = t.splits.value;
  const int64_t outers = t.stack.value * (FOURS(layout) == STACKED ? 4 : 1);
  const int64_t room = team * t.turns * splits * LAYOUT_VALUES(layout) / LAYOUT_GROUPS(layout);
  return Paths{t.on_row,
               t.turns > 1,
               room > int64_t{t.rows} * t.width,
               (team > 1) + (team > 4),
               (splits > 1) + (splits > 4),
               t.stack.value > 1,
               t.across.value > 1,
               tiling(t.outer, outers),
               tiling(t.inner, t.across.value * (FOURS(layout) == ACROSS ? 4 : 1))};
}

double GroupedShader::launch_seconds(const TeamGrid& grid, DType dtype,
                                     const Passes& passes) const {
  const Teams& t = grid.teams;
  const auto [loads, stores, arithmetic, pools, waits, sweeps] = passes;
  const double memory_bytes = sweeps * t.outer * t.rows * t.inner * t.width * size_of(dtype);
  const double values = LAYOUT_VALUES(layout);
  const double bytes = access_bytes(layout, dtype), accesses = values * size_of(dtype) / bytes;
  const double groups = LAYOUT_GROUPS(layout);
  // What neighbouring threads access without a gap. Where that is short they waste most of a cache
  // line, and if the rest is another threadgroup's, some of what memory sends.
  const bool is_strip = !t.on_row && t.inner_boxes.value > 1;
  const double run = bytes * t.lanes.value * t.across.value * (is_strip ? 1 : t.down.value);
  const double rounds = pools * std::max(std::ceil(std::log2(grid.team_size()) / 2), 1.0);

  // The constants here and in the passes are fitted to an H100.
  Work work;
  work.instructions = 43 + (loads + stores) * (14 + 7.5 * accesses) + loads * values * arithmetic +
                      rounds * (6.2 + 1.4 * groups);
  work.near_bytes = (loads + stores) * accesses * (4.1 + bytes * (1 + 16 / run)) + rounds * 18;
  work.far_bytes =
      accesses * bytes * (loads * (is_strip ? 1 + 22 / run : 1) + stores * (1 + 75 / run));
  // A larger threadgroup keeps more threads waiting at each barrier.
  work.round_trips = 0.67 * loads + 1.4 * waits + rounds * (0.33 + grid.threads / 1100.0);
  work.registers = stores > 0 ? 56 : 40;
  double handicap = 0;
  if (layout >= DEEP) {  // Fitted to an H200.
    work.registers = 64;
    work.near_bytes += stores * accesses * bytes * 290 / run;
    work.round_trips += rounds * grid.threads / 555;
    // Small tensors gain nothing, and their outputs should stay in the cache.
    handicap = 2 * backend->machine.launch_seconds;
  }
  const Grid launch = {double(grid.groups), int(grid.threads), needs.slots * 16,
                       memory_bytes * (is_strip ? 1 + 14 / run : 1), dtype};
  return estimate_seconds(backend->machine, launch, work) + handicap;
}

}  // namespace mtlconv::gpu
