// Depthwise convolution, forward and transposed: see bundles.h for the terms.
//
// The tiles read float32 vectors whose lanes match their outputs, and skip taps in zero padding.
// Other inputs (float16, a multiplier, few channels, other padding) are first staged in that form,
// a few lines at a time.
#include <numeric>

#include "cpu/depthwise/bundles.h"
#include "cpu/threads.h"

namespace mtlconv::cpu {
namespace {

constexpr Index kStagedFloats = 48 << 10;  // Well within the second-level cache.

int height_index(Index lines) {
  int index = 0;
  while (kDepthwiseHeights[index] < lines) ++index;
  return index;
}

// Leaves one segment for each phase, with every tap that any of its outputs has.
void join_phases(std::vector<Segment>& segments, Index output_step) {
  auto joined = segments.begin();
  for (auto next = joined + 1; next != segments.end(); ++next) {
    if (next->output != joined->output + joined->count * output_step) {
      *++joined = *next;
      continue;
    }
    const int end = std::max(joined->first_tap + joined->taps, next->first_tap + next->taps);
    joined->first_tap = std::min(joined->first_tap, next->first_tap);
    joined->taps = end - joined->first_tap;
    joined->count += next->count;
  }
  segments.erase(joined + 1, segments.end());
}

struct DepthwiseScratch {
  std::vector<Segment> segments;
  std::vector<Chunk> across[2], chunks;  // The first by whether they are the shorter ones.
  std::vector<Index> input_lines, y_offsets;
  std::vector<float> staged, sums;
};

class Depthwise final : public Banded, private Bundles {
 public:
  Depthwise(const Convolution& conv, Sweep sweep, const Isa& isa, double cycles,
            std::shared_ptr<const DepthwiseWeights> weights)
      : Banded(conv),
        Bundles(conv, sweep, isa),
        conv_(conv),
        isa_(isa),
        wide_(sweep == Sweep::wide),
        cycles_(cycles),
        weights_(std::move(weights)) {
    // A block of pieces keeps its weights and its window of inputs in the cache. In place it may
    // spill into the second level, since long runs of channels are what hardware prefetches.
    const Index cache_floats = (staged ? 8 : 48) << 10;
    const Index lines =
        planes.most_taps() *
        ((bands[0].size() - 1) * strands.count(across.phase_taps) + across.phase_taps);
    const Index window = std::max<Index>(lines, kMaxDepthwiseHeight) * along.phase_taps * lanes;
    const Index fitting = std::max({cache_floats / (piece_floats + window), 32 / lanes, Index{3}});
    blocks_ = Partition(pieces, pixels > 1 ? pieces : fitting);
    if (staged || pixels > 1) {
      const Index pixel_floats = pixels > 1 ? width / pixels : blocks_[0].size() * lanes;
      const Index copies = along.strands.count(along.phase_taps);
      const Index halo = (along.strands.length(0, along.phase_taps) - 1) * along.strands.apart;
      const Index fitting_pixels = kStagedFloats / (lines * copies * pixel_floats);
      // A wide halo is worth more room, unless it is mostly the gaps of a dilation.
      const Index roomy = std::max(fitting_pixels, 4 * along.phase_taps);
      longest_span_ = halo <= roomy ? std::max(fitting_pixels, std::min(2 * halo, roomy))
                                    : fitting_pixels / along.phase_taps;
      longest_span_ = std::max(longest_span_, pixels);
    } else if (wide_) {
      longest_span_ = 32;  // The inputs that the next tile shares are still in the cache.
    }
    const Index channels = conv.filter.out_channels;
    for (Index lane = 0; narrow_pixels > 1 && lane < narrow_pixels * channels; ++lane) {
      narrow_sources_[lane] = std::int32_t(lane / channels * along.axis.input_step * along.x_pitch +
                                           lane % channels / multiplier);
    }
  }

  void run_rows(const void* x, const void* residual, void* y, Range rows) const override {
    const Epilogue epilogue = make_epilogue(conv_, residual, y);
    const int threads = useful_threads(cycles_ * kSecondsPerCycle);
    const Range columns{0, conv_.out_width}, all_lines = wide_ ? columns : rows;
    const Range outputs = wide_ ? rows : columns;
    const Partition tiles(ceil_div(all_lines.size(), period), kMaxDepthwiseHeight);
    const Index strips = conv_.batch * conv_.out_depth * tiles.parts * period * blocks_.parts;
    const double task_cycles = std::min(kMaxTaskCycles, cycles_ / (threads > 1 ? 4 * threads : 1));
    const double timely = std::max(along.outputs * task_cycles * strips / cycles_ + 1, 1. * pixels);
    const double span = std::min({timely, 1. * longest_span_ * along.axis.output_step, 65536.});
    const Partition spans(outputs.size(), Index(span)), residues(period, 1);
    parallel_for(strips * spans.parts, threads, [&](Index index) {
      DepthwiseScratch& scratch = thread_scratch<DepthwiseScratch>();
      const Range block = blocks_.next(index);
      const Index start = all_lines.begin + residues.next(index).begin;
      Range band, stretch;
      if (wide_) {
        band = tiles.next(index), stretch = spans.next(index) + outputs.begin;
      } else {
        stretch = spans.next(index), band = tiles.next(index);
      }
      const Index lines = band.size() - (start + (band.end - 1) * period >= all_lines.end);
      if (lines == 0) return;
      const Index first_line = start + band.begin * period, first = block.begin * lanes;
      const Index channels = std::min<Index>(block.end * lanes, conv_.filter.out_channels) - first;
      const Index line_pitch = period * across.y_pitch;
      const SecondPass pass(isa_, epilogue, wide_ ? lines : stretch.size(),
                            wide_ ? line_pitch : along.y_pitch, channels);
      const bool defers = (residual || !epilogue.is_light) && pass.possible();
      const Epilogue first_pass = defers ? Epilogue{y} : epilogue;
      Task task{
          x,     first_pass, scratch, index / conv_.out_depth, index % conv_.out_depth, first_line,
          lines, stretch,    block};
      task.staged = staged || (conv_.filter.out_channels < lanes && nears_end(task));
      compute(task);
      const Index corner = index * plane_outputs() + first_line * across.y_pitch +
                           stretch.begin * along.y_pitch + first;
      for (Index row = 0; defers && row < (wide_ ? stretch.size() : lines); ++row) {
        pass.finish_row(corner + row * (wide_ ? along.y_pitch : line_pitch),
                        epilogue.has_slopes ? &weights_->slopes[first] : nullptr);
      }
    });
  }

 private:
  struct Task {
    const void* x;
    const Epilogue& epilogue;
    DepthwiseScratch& scratch;
    Index image, plane, first_line, lines;
    Range stretch, block;
    bool staged = false;
  };

  Index plane_inputs() const { return conv_.x_pitch() * conv_.in_height * conv_.in_width; }
  Index plane_outputs() const { return conv_.y_pitch() * conv_.out_height * conv_.out_width; }

  // Whether the spare lanes of a stretch shorter than a vector might read beyond the input.
  bool nears_end(const Task& task) const {
    const Index line = across.furthest_input(task.first_line + (task.lines - 1) * period);
    const Index pixel = along.furthest_input(task.stretch.end - 1);
    const Index plane = std::clamp<Index>(planes.furthest(task.plane), 0, conv_.in_depth - 1);
    return plane * plane_inputs() + line * across.x_pitch + (pixel + 1) * along.x_pitch + lanes >
           (conv_.batch - task.image) * conv_.image_inputs();
  }

  // Where a phase's inputs lie once they are staged: line by line, and in each a row of pixels for
  // each strand of the taps along it.
  struct Stage {
    Index first_output;
    Reach reach;
    Strands strands;
    Index pixel_floats, row_pixels;

    Index offset(Index output, Index tap) const {
      if (strands.stride == 1) return (output + tap * strands.apart) * pixel_floats;
      return (tap % strands.stride * row_pixels + tap / strands.stride * strands.apart + output) *
             pixel_floats;
    }
  };

  // Lists a tile's chunks, whose `x` counts lines if they are staged, and the offsets of the input
  // lines that a stage must hold. Returns the most taps in a chunk.
  Index cross(const Task& task) const {
    const Axis& axis = across.axis;
    const Reach reach = axis.reach(task.first_line), deep = planes.reach(task.plane);
    const Strands shared = folds() ? Strands{across.taps, 1} : strands;
    const Chunking cut = chunking(shared.length(0, reach.taps));
    const Index spacing = shared.apart * axis.input_step;
    std::vector<Index>& sources = task.scratch.input_lines;
    sources.clear();
    for (auto& chunks : task.scratch.across) chunks.clear();
    const auto add_strand = [&](Index strand, Index front, Index first_tap) {
      const Index length = shared.length(strand, reach.taps), first_slot = sources.size();
      const Index start = reach.input + strand * axis.tap_step;
      for (Index i = 0; i < task.lines - 1 + length; ++i) {
        const Index line = axis.source(start + i * spacing);
        sources.push_back(line < 0 ? -1 : front + line * across.x_pitch);
      }
      for (Index part = 0; part < cut.parts; ++part) {
        const Range taps = Partition::into(length, cut.parts)[part];
        std::uint32_t present = 0;
        for (Index i = 0; i < task.lines - 1 + taps.size(); ++i) {
          present |= std::uint32_t{sources[first_slot + taps.begin + i] >= 0} << i;
        }
        if (!present) continue;
        const Index read = kDepthwiseHeights[height_index(task.lines)] - 1 + taps.size();
        task.scratch.across[taps.size() < cut.taps].push_back(
            {task.staged ? first_slot + taps.begin
                         : front + (start + taps.begin * spacing) * across.x_pitch,
             (kPieceTaps + first_tap + across.sorted(reach.first_tap + strand) + taps.begin) *
                 lanes,
             ((1u << read) - 1) & ~present});
      }
    };
    for (Index tap = 0; tap < deep.taps; ++tap) {
      const Index plane = planes.source(deep.input + tap * planes.tap_step);
      for (Index strand = 0; plane >= 0 && strand < shared.count(reach.taps); ++strand) {
        add_strand(strand, plane * plane_inputs(),
                   (deep.first_tap + tap) * along.taps * across.taps);
      }
    }
    return cut.taps;
  }

  bool folds() const { return (staged || pixels > 1) && bands.total == 1; }

  // Stages the phase that starts at `output`, and points `a` at it.
  Stage stage(const Task& task, Index output, DepthwiseArguments& a) const {
    const Axis& axis = along.axis;
    const Index count = ceil_div(task.stretch.end - output, axis.output_step);
    const Reach reach = axis.reach(output);
    const Strands shared = along.strands_among(count);
    const auto row_pixels = [&](Index strand) {
      return count + (shared.length(strand, reach.taps) - 1) * shared.apart;
    };
    const Stage layout{output, reach, shared, a.width / pixels, row_pixels(0)};
    const Index rows = shared.count(reach.taps), row = layout.row_pixels * layout.pixel_floats;
    const std::vector<Index>& lines = task.scratch.input_lines;
    a.x_pitch = skewed(rows * row + lanes);
    float* const staged_lines = aligned_scratch(task.scratch.staged, lines.size() * a.x_pitch);
    a.x = staged_lines;

    const bool half = conv_.dtype == DType::float16, multiplied = !weights_->firsts.empty();
    const Index size = size_of(conv_.dtype), step = axis.input_step * along.x_pitch;
    const char* const x = static_cast<const char*>(task.x);
    const Index first =
        task.image * conv_.image_inputs() + (multiplied ? 0 : task.block.begin * lanes);
    StageArguments s;
    s.end = x + conv_.x_extent() * size;
    s.step = narrow_pixels * step;
    s.firsts = multiplied ? &weights_->firsts[task.block.begin] : nullptr;
    s.sources = multiplied ? &weights_->sources[task.block.begin * lanes] : nullptr;
    const bool one_run = !multiplied && step == layout.pixel_floats;
    if (narrow_pixels > 1 && !one_run) s.firsts = s.sources = narrow_sources_;
    for (Index strand = 0; strand < rows; ++strand) {
      const Index start = reach.input + strand * axis.tap_step, end = row_pixels(strand);
      for (Index pixel = 0, run; pixel < end; pixel += run) {
        const Index position = start + pixel * axis.input_step, source = axis.source(position);
        const bool blank = source < 0;
        if (position < 0) {
          run = blank ? ceil_div(-position, axis.input_step) : 1;
        } else if (position < along.inputs) {
          run = ceil_div(along.inputs - position, axis.input_step);
        } else {
          run = blank ? end : 1;
        }
        run = std::min(run, end - pixel);
        if (blank && !stages_zeros) continue;
        s.pixels = one_run ? 1 : ceil_div(run, narrow_pixels);
        s.width = (one_run ? run : narrow_pixels) * layout.pixel_floats;
        for (std::size_t slot = 0; slot < lines.size(); ++slot) {
          if (lines[slot] < 0) continue;
          s.to = staged_lines + slot * a.x_pitch + strand * row + pixel * layout.pixel_floats;
          if (blank) {
            std::fill_n(s.to, run * layout.pixel_floats, 0.f);
          } else {
            s.from = x + (first + lines[slot] + source * along.x_pitch) * size;
            isa_.stage[half](s);
          }
        }
      }
    }
    return layout;
  }

  void compute(const Task& task) const {
    DepthwiseScratch& scratch = task.scratch;
    const DepthwiseKernel* const kernels =
        (diagonals > 1 ? isa_.grouped : isa_.depthwise)[cross(task) - 2];
    const Axis& axis = along.axis;
    const Index first_channel = task.block.begin * lanes;
    const Index y = task.image * conv_.image_outputs() + task.plane * plane_outputs() +
                    task.first_line * across.y_pitch + first_channel;
    DepthwiseArguments a;
    a.width = std::min(task.block.end * lanes, width) - first_channel;
    a.x_step = task.staged ? a.width : pixels * axis.input_step * along.x_pitch;
    a.y_step = pixels * axis.output_step * along.y_pitch;
    a.y_pitch = period * across.y_pitch;
    a.lines = int(task.lines);
    a.weights = weights_->memory.floats() + task.block.begin * piece_floats;
    a.piece_floats = piece_floats;
    a.diagonals = int(diagonals);
    a.diagonal_floats = conv_.filter.taps() * lanes;
    a.epilogue = &task.epilogue;
    if (!task.staged) {
      a.x = static_cast<const float*>(task.x) + task.image * conv_.image_inputs() + first_channel;
      a.x_pitch = strands.apart * across.axis.input_step * across.x_pitch;
    }
    const Index listed = scratch.across[0].size() + scratch.across[1].size();
    Chunk* const chunks = grown(scratch.chunks, listed * along.phase_taps);
    scratch.segments.clear();
    axis.split(task.stretch.begin, task.stretch.end, scratch.segments);
    if (stages_zeros) join_phases(scratch.segments, axis.output_step);
    Stage layout{};
    for (const Segment& segment : scratch.segments) {
      const bool starts_phase = segment.output - task.stretch.begin < axis.output_step;
      if (task.staged && starts_phase) layout = stage(task, segment.output, a);
      const Index line_pitch = task.staged ? a.x_pitch : 1;
      const Index pixel =
          task.staged ? (segment.output - layout.first_output) / axis.output_step : 0;
      Chunk* next = chunks;
      a.chunks = chunks;
      for (const std::vector<Chunk>& list : scratch.across) {
        a.shorter = next;
        for (Index tap = 0; tap < segment.taps && !list.empty(); ++tap) {
          const Index packed = segment.first_tap + tap;
          const Index x = task.staged ? layout.offset(pixel, packed - layout.reach.first_tap)
                                      : (segment.input + tap * axis.tap_step) * along.x_pitch;
          for (const Chunk& chunk : list) {
            *next++ = {chunk.x * line_pitch + x, chunk.weights + packed * across.taps * lanes,
                       chunk.missing};
          }
        }
      }
      a.end = next;
      a.y = y + segment.output * along.y_pitch;
      a.outputs = segment.count * (pixels > 1 ? along.y_pitch : a.width);
      if (scattered) {
        sweep_and_scatter(task, kernels, a, segment.count);
      } else {
        sweep(kernels, a);
      }
    }
  }

  void sweep(const DepthwiseKernel* kernels, const DepthwiseArguments& a) const {
    constexpr int kParts = kMaxDepthwiseHeight;
    const Index bundles = folds() ? a.outputs / a.width / kParts : 0;
    if (bundles == 0) return kernels[height_index(a.lines)](a);

    // The sums of a lone line would wait for each other, so its parts act as the lines of a tile.
    DepthwiseArguments folded = a, rest = a;
    folded.lines = kParts;
    folded.outputs = bundles * a.width;
    folded.x_pitch = bundles * a.x_step;
    folded.y_pitch = bundles * a.y_step;
    kernels[height_index(kParts)](folded);
    rest.x += kParts * folded.x_pitch;
    rest.y += kParts * folded.y_pitch;
    rest.outputs -= kParts * folded.outputs;
    kernels[0](rest);
  }

  void sweep_and_scatter(const Task& task, const DepthwiseKernel* kernels,
                         const DepthwiseArguments& a, Index count) const {
    DepthwiseArguments packed = a;
    packed.y = 0;
    packed.y_step = a.width;
    packed.y_pitch = round_up(a.outputs, lanes);
    packed.outputs = std::max(a.outputs, lanes);
    float* const sums = aligned_scratch(task.scratch.sums, a.lines * packed.y_pitch + lanes);
    const Epilogue untouched{sums};
    packed.epilogue = &untouched;
    sweep(kernels, packed);

    const Index channels = along.y_pitch;
    Index* const offsets = grown(task.scratch.y_offsets, count);
    fill_steps(offsets, count, 0, along.axis.output_step * channels);
    for (Index line = 0; line < a.lines; ++line) {
      isa_.finish(task.epilogue, {sums + line * packed.y_pitch, channels, count, channels, offsets,
                                  a.y + line * a.y_pitch, a.weights + kPieceSlopes * lanes});
    }
  }

  const Convolution conv_;
  const Isa& isa_;
  const bool wide_;
  const double cycles_;
  const std::shared_ptr<const DepthwiseWeights> weights_;
  Partition blocks_;
  std::int32_t narrow_sources_[kMaxLanes] = {};  // The first is 0, and so serves as `firsts`.
  Index longest_span_ = kElementLimit;           // In outputs of a phase.
};

class DepthwiseMethod final : public Method {
 public:
  DepthwiseMethod(const Isa& isa, Sweep sweep)
      : Method(isa.depthwise_names[int(sweep)]), isa_(isa), sweep_(sweep) {}

  bool takes_form(const Convolution& conv) const override { return !conv.channels_first; }

  bool supports(const Convolution& conv) const override {
    const Filter& filter = conv.filter;
    if (!conv.is_dense() && filter.out_channels < isa_.lanes) return false;
    const bool has_diagonals = isa_.grouped && filter.in_channels == filter.out_channels &&
                               isa_.lanes % filter.group_inputs() == 0;
    if (!filter.depthwise() && !has_diagonals) return false;
    if (sweep_ == Sweep::staged) return true;
    const bool flat = sweep_ == Sweep::tall && (filter.transposed || filter.columns.stride == 1);
    return conv.dtype == DType::float32 && filter.in_channels == filter.out_channels &&
           filter.padding_mode == PaddingMode::zeros && (flat || filter.in_channels >= isa_.lanes);
  }

  bool is_banded() const override { return true; }

  double cycles(const Convolution& conv) const override {
    return Bundles(conv, sweep_, isa_).cycles(conv, sweep_);
  }

  int layout(const Convolution& conv) const override { return !conv.is_dense(); }

  std::shared_ptr<const Packed> repack(const Convolution& conv,
                                       const Constants& weights) const override {
    return std::make_shared<DepthwiseWeights>(conv.filter, weights, Bundles(conv, sweep_, isa_));
  }

  std::shared_ptr<const Executable> prepare(const Convolution& conv,
                                            std::shared_ptr<const Packed> weights) const override {
    return std::make_shared<Depthwise>(conv, sweep_, isa_, cycles(conv),
                                       std::static_pointer_cast<const DepthwiseWeights>(weights));
  }

 private:
  const Isa& isa_;
  const Sweep sweep_;
};

}  // namespace

std::unique_ptr<Method> depthwise_method(const Isa& isa, Sweep sweep) {
  return std::make_unique<DepthwiseMethod>(isa, sweep);
}

}  // namespace mtlconv::cpu
