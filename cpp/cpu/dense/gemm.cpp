#include "cpu/dense/gemm.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/threads.h"

namespace mtlconv::cpu {

constexpr Index kGatherFloats = 32 << 10, kWidenedFloats = 512 << 10;
// More than these are likely to have left the cache while a model's other layers ran.
constexpr Index kCachedWeights = 16 << 10;
// With fewer inputs, it costs more to load and store the sums at each tap than it saves.
constexpr Index kPooledInputs = 24, kMaxPooledLinks = 64 << 10;

// Pixels that have the same taps.
struct Gemm::PixelClass {
  const Segment *planes, *rows, *columns;
  Index first, count;  // In the lists of offsets.
  Range channels;      // Those that do not overhang.
  enum class Way { in_place, gathered, by_tap } way;

  Range kept(const Panels::Panel& panel) const {
    return {std::clamp<Index>(channels.begin - panel.first_channel, 0, panel.channels),
            std::clamp<Index>(channels.end - panel.first_channel, 0, panel.channels)};
  }

  Index taps() const { return Index{planes->taps} * rows->taps * columns->taps; }

  // Calls visit(plane, row, column) for each tap, counted from the first.
  template <typename Visit>
  void for_taps(const Visit& visit) const {
    for (int plane = 0; plane < planes->taps; ++plane) {
      for (int row = 0; row < rows->taps; ++row) {
        for (int column = 0; column < columns->taps; ++column) visit(plane, row, column);
      }
    }
  }
};

// Where a region's inputs can be read as float32, if anywhere.
struct Gemm::View {
  const float* x;
  Index origin;  // The offset of the whole input's start.
  Index image_pitch, plane_pitch, row_pitch;
};

struct Gemm::Scratch {
  View view;
  std::vector<Segment> planes, rows, columns;
  std::vector<PixelClass> classes;
  std::vector<Index> x_offsets, y_offsets, gathered_offsets;
  std::vector<float> widened, gathered, sums;
  // For each tap in turn, the pixels that have it: their inputs, and their place in `sums`.
  std::vector<Index> tap_ends, tap_inputs, tap_sums;
};

struct Gemm::Source {
  const float* x;
  const Index* offsets;
  Index plane_step, row_step, column_step;  // From tap to tap.
};

struct Gemm::Tasks {
  Partition images, planes, rows, columns, panels;
  Index count() const {
    return images.parts * planes.parts * rows.parts * columns.parts * panels.parts;
  }
};

Gemm::Gemm(const Convolution& conv, int cell, const Isa& isa, double cycles,
           std::shared_ptr<const GemmWeights> weights)
    : Banded(conv),
      conv_(in_cells(conv, cell)),
      channels_(conv.filter.out_channels),
      pitch_(conv.y_pitch()),
      row_outputs_(conv.out_width * pitch_),
      overhang_(conv.pad_left % cell * conv.filter.out_channels),
      isa_(isa),
      planes_(Axis::planes(conv_)),
      rows_(Axis::rows(conv_)),
      columns_(Axis::columns(conv_)),
      cycles_(cycles),
      weights_(std::move(weights)),
      panels_(weights_->panels) {}

void Gemm::run_rows(const void* x, const void* residual, void* y, Range band) const {
  const Epilogue epilogue = make_epilogue(conv_, residual, y);
  const int threads = useful_threads(cycles_ * kSecondsPerCycle);
  const Tasks tasks = cut(band.size(), threads);
  const bool in_registers = epilogue.is_light && panels_.fold == 1 && panels_.outputs >= isa_.lanes;
  parallel_for(tasks.count(), threads, [&](Index task) {
    const Range panels = tasks.panels.next(task), columns = tasks.columns.next(task);
    const Range rows = tasks.rows.next(task) + band.begin;
    const Range planes = tasks.planes.next(task), images = tasks.images.next(task);
    const Index cell = conv_.y_pitch();
    const Index begin = std::max<Index>(0, columns.begin * cell - overhang_);
    const Index end = std::min(row_outputs_, columns.end * cell - overhang_);
    const SecondPass pass(isa_, epilogue, (end - begin) / pitch_, pitch_, channels_);
    const bool defers = !in_registers && pass.possible() && tasks.panels.parts == 1;
    compute(x, {images, planes, rows, columns, panels}, defers ? Epilogue{y} : epilogue);
    for (Index image = images.begin; defers && image < images.end; ++image) {
      for (Index plane = planes.begin; plane < planes.end; ++plane) {
        const Index top = (image * conv_.out_depth + plane) * conv_.out_height;
        for (Index row = rows.begin; row < rows.end; ++row) {
          pass.finish_row((top + row) * row_outputs_ + begin, weights_->slopes.data());
        }
      }
    }
  });
}

void Gemm::compute(const void* x, const Region& region, const Epilogue& epilogue) const {
  Scratch& scratch = thread_scratch<Scratch>();
  split(region, scratch);
  const Index row_pitch = conv_.in_width * conv_.x_pitch();
  scratch.view = conv_.dtype == DType::float16
                     ? widen(static_cast<const std::uint16_t*>(x), region, scratch)
                     : View{static_cast<const float*>(x), 0, conv_.image_inputs(),
                            conv_.in_height * row_pitch, row_pitch};
  classify(region, scratch);
  if (scratch.view.x) multiply_in_place(region.panels, epilogue, scratch);
  for (const PixelClass& pixels : scratch.classes) {
    if (pixels.way != PixelClass::Way::gathered) continue;
    multiply_gathered(x, pixels, region.panels, epilogue, scratch);
  }
}

// The result does not depend on the cut, as each output is one chain of sums in a fixed order.
Gemm::Tasks Gemm::cut(Index height, int threads) const {
  constexpr double kClassPixels = 384;  // Enough to pay for fetching a panel's weights.
  const Index width = conv_.out_width;
  const double row_pixels = double(conv_.batch) * conv_.out_depth * width;
  const double phases =
      std::min(64.0, double(planes_.output_step) * rows_.output_step * columns_.output_step);
  const double task_cycles = std::min(kMaxTaskCycles, cycles_ / (threads > 1 ? 8 * threads : 1));
  const double panel_cycles = cycles_ / (row_pixels * conv_.out_height * panels_.count);
  const Index pixels =
      Index(std::max(8.0, std::min(kClassPixels * phases, std::ceil(task_cycles / panel_cycles))));
  Tasks tasks;
  tasks.columns = Partition(width, pixels);
  tasks.rows = Partition(height, ceil_div(pixels, width));
  tasks.planes = Partition(conv_.out_depth, ceil_div(pixels, height * width));
  tasks.images = Partition(conv_.batch, ceil_div(pixels, conv_.out_depth * height * width));
  const double region_cycles = panel_cycles * row_pixels * height / tasks.count();
  tasks.panels = Partition(panels_.count, Index(task_cycles / region_cycles) + 1);
  return tasks;
}

void Gemm::split(const Region& region, Scratch& scratch) const {
  const Index outputs = conv_.y_pitch();
  scratch.planes.clear();
  scratch.rows.clear();
  scratch.columns.clear();
  planes_.split(region.planes.begin, region.planes.end, scratch.planes);
  rows_.split(region.rows.begin, region.rows.end, scratch.rows);
  // A cell that overhangs is a segment by itself.
  const auto [begin, end] = region.columns;
  const Index second = begin + (begin * outputs < overhang_);
  const Index last = std::max(second, end - (end * outputs - overhang_ > row_outputs_));
  for (const Range part : {Range{begin, second}, Range{second, last}, Range{last, end}}) {
    columns_.split(part.begin, part.end, scratch.columns);
  }
}

// Widens the box around the region's inputs, unless gathering its windows would copy less.
Gemm::View Gemm::widen(const std::uint16_t* x, const Region& region, Scratch& scratch) const {
  double links = double(region.images.size());
  const auto extent = [&](const Axis& axis, const std::vector<Segment>& segments) {
    Range box{kElementLimit, 0};
    double taps = 0;
    for (const Segment& segment : segments) {
      if (segment.padded || !segment.taps) continue;
      box.begin = std::min(box.begin, segment.input);
      box.end = std::max(box.end, segment.input + (segment.count - 1) * axis.input_step +
                                      (segment.taps - 1) * axis.tap_step + 1);
      taps += double(segment.count) * segment.taps;
    }
    links *= taps;
    return box;
  };
  const Range planes = extent(planes_, scratch.planes);
  const Range rows = extent(rows_, scratch.rows), columns = extent(columns_, scratch.columns);
  if (links == 0) return {};
  const Index pixel = conv_.x_pitch(), row_pitch = columns.size() * pixel;
  const Index plane_pitch = rows.size() * row_pitch, image_pitch = planes.size() * plane_pitch;
  const Index floats = region.images.size() * image_pitch;
  const Index groups = ceil_div(region.panels.size(), panels_.vectors.parts);
  if (floats > kWidenedFloats || floats > links * (groups * panels_.inputs + 16)) return {};

  float* const widened = aligned_scratch(scratch.widened, floats);
  float* to = widened;
  for (Index image = region.images.begin; image < region.images.end; ++image) {
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      const Index top = (image * conv_.in_depth + plane) * conv_.in_height;
      for (Index row = rows.begin; row < rows.end; ++row, to += row_pitch) {
        const Index first = (top + row) * conv_.in_width + columns.begin;
        isa_.widen(x + first * pixel, to, row_pitch - pixel + conv_.filter.in_channels);
      }
    }
  }
  const Index skipped = region.images.begin * image_pitch + planes.begin * plane_pitch +
                        rows.begin * row_pitch + columns.begin * pixel;
  return {widened, -skipped, image_pitch, plane_pitch, row_pitch};
}

// Lists the region's pixels, class by class.
void Gemm::classify(const Region& region, Scratch& scratch) const {
  const Index inputs = conv_.x_pitch(), outputs = conv_.y_pitch();
  const View& view = scratch.view;
  const Range images = region.images;
  const Index pixel_count =
      images.size() * region.planes.size() * region.rows.size() * region.columns.size();
  const Index x_step = columns_.input_step * inputs, y_step = columns_.output_step * outputs;
  Index* const x_offsets = grown(scratch.x_offsets, pixel_count);
  Index* const y_offsets = grown(scratch.y_offsets, pixel_count);
  Index listed = 0;
  scratch.classes.clear();
  const auto list = [&](const Segment& planes, const Segment& rows, const Segment& columns) {
    const bool has_taps = planes.taps && rows.taps && columns.taps;
    const bool gathered = !view.x || (has_taps && (planes.padded || rows.padded || columns.padded));
    const bool in_place = has_taps && !gathered;
    const Index width = columns.count, start = columns.output * outputs - overhang_;
    scratch.classes.push_back({&planes, &rows, &columns, listed,
                               images.size() * planes.count * rows.count * width,
                               Range{-start, row_outputs_ - start},
                               gathered ? PixelClass::Way::gathered : PixelClass::Way::in_place});
    for (Index image = images.begin; image < images.end; ++image) {
      for (Index plane = 0; plane < planes.count; ++plane) {
        const Index front = planes.input + plane * planes_.input_step;
        const Index back = image * conv_.out_depth + planes.output + plane * planes_.output_step;
        for (Index row = 0; row < rows.count; ++row, listed += width) {
          const Index top = rows.input + row * rows_.input_step;
          const Index bottom = back * conv_.out_height + rows.output + row * rows_.output_step;
          const Index y = bottom * row_outputs_ + start;
          Index x = gathered ? image * conv_.image_inputs() : 0;
          if (in_place) {
            x = view.origin + image * view.image_pitch + front * view.plane_pitch +
                top * view.row_pitch + columns.input * inputs;
          }
          fill_steps(x_offsets + listed, width, x, in_place ? x_step : 0);
          fill_steps(y_offsets + listed, width, y, y_step);
        }
      }
    }
  };
  for (const Segment& planes : scratch.planes) {
    for (const Segment& rows : scratch.rows) {
      for (const Segment& columns : scratch.columns) list(planes, rows, columns);
    }
  }
}

void Gemm::multiply(const Source& source, const PixelClass& pixels, const Index* y_offsets,
                    Index count, const Panels::Panel& given, const float* next,
                    const Epilogue& epilogue) const {
  const bool whole_rows = weights_->whole_rows && pixels.columns->taps == conv_.filter.columns.size;
  const GemmWeights& packed = whole_rows ? *weights_->whole_rows : *weights_;
  const Panels& panels = packed.panels;
  const Panels::Panel panel = whole_rows ? panels[0] : given;
  const Range kept = pixels.kept(panel);
  if (kept.size() == 0) return;
  GemmArguments a;
  a.first_kept = int(kept.begin);
  a.end_kept = int(kept.end);
  a.resumes = false;
  const Index width = panel.vectors * panels.lanes, tap_floats = panels.tap_steps * width;
  const Index row_floats =
      (whole_rows ? 1 : conv_.filter.columns.size - panel.first_column) * tap_floats;
  const Index first_column = std::max(pixels.columns->first_tap, panel.first_column);
  const Index skipped =
      std::min<Index>(first_column - pixels.columns->first_tap, pixels.columns->taps);
  a.x = source.x + skipped * source.column_step;
  a.x_offsets = source.offsets;
  a.y_offsets = y_offsets;
  a.planes = {pixels.planes->taps, source.plane_step, conv_.filter.rows.size * row_floats};
  a.rows = {pixels.rows->taps, source.row_step, row_floats};
  a.columns = {whole_rows ? 1 : pixels.columns->taps - skipped, source.column_step, tap_floats};
  a.depth = panels.inputs;
  // Taps that follow each other in memory make one long run.
  if (a.columns.count && a.columns.x_step == panels.tap_steps * panels.fold &&
      a.columns.x_step == a.depth) {
    a.depth *= std::exchange(a.columns.count, 1);
  }
  a.next_weights = a.planes.count * a.rows.count * a.columns.count == 1 ? next : nullptr;
  a.bias = packed.memory.floats() + panel.offset;
  a.weights = a.bias + width + pixels.planes->first_tap * a.planes.weight_step +
              pixels.rows->first_tap * row_floats +
              (first_column - panel.first_column) * tap_floats;
  a.slopes = epilogue.has_slopes ? &packed.slopes[panel.first_channel + a.first_kept] : nullptr;
  a.first_channel = panel.first_channel;
  a.channels = panel.channels;
  a.epilogue = &epilogue;
  run_tiles(packed.kernels, panel.vectors, count, a);
}

// Picks the classes that are too small to fill a tile, and lists their pixels tap by tap.
// Returns how many pixels they have.
Index Gemm::pool_small_classes(Scratch& scratch) const {
  const Index taps = conv_.filter.taps(), pixel = conv_.x_pitch();
  if (panels_.fold > 1 || panels_.inputs < kPooledInputs) return 0;
  const GemmKernels& kernels = weights_->kernels;
  const int tile = kernels.tile[kernels.best_vectors - 1][kMaxGemmPixels - 1].pixels;
  const auto small = [&](const PixelClass& pixels) {
    return pixels.way == PixelClass::Way::in_place && pixels.count < tile;
  };
  Index count = 0, links = 0;
  for (const PixelClass& pixels : scratch.classes) {
    if (!small(pixels)) continue;
    count += pixels.count;
    links += pixels.count * pixels.taps();
  }
  if (links <= taps || links > kMaxPooledLinks) return 0;

  scratch.tap_ends.assign(taps + 1, 0);
  const auto end_of = [&](const PixelClass& pixels, int plane, int row, int column) {
    const Index line =
        (pixels.planes->first_tap + plane) * conv_.filter.rows.size + pixels.rows->first_tap + row;
    return &scratch.tap_ends[line * conv_.filter.columns.size + pixels.columns->first_tap + column];
  };
  for (PixelClass& pixels : scratch.classes) {
    if (!small(pixels)) continue;
    pixels.way = PixelClass::Way::by_tap;
    pixels.for_taps([&](int plane, int row, int column) {
      end_of(pixels, plane, row, column)[1] += pixels.count;
    });
  }
  std::partial_sum(scratch.tap_ends.begin(), scratch.tap_ends.end(), scratch.tap_ends.begin());
  Index* const inputs = grown(scratch.tap_inputs, links);
  Index* const sums = grown(scratch.tap_sums, links);
  Index first = 0;
  for (const PixelClass& pixels : scratch.classes) {
    if (pixels.way != PixelClass::Way::by_tap) continue;
    pixels.for_taps([&](int plane, int row, int column) {
      const Index shift = plane * planes_.tap_step * scratch.view.plane_pitch +
                          row * rows_.tap_step * scratch.view.row_pitch +
                          column * columns_.tap_step * pixel;
      for (Index i = 0, &end = *end_of(pixels, plane, row, column); i < pixels.count; ++i, ++end) {
        inputs[end] = scratch.x_offsets[pixels.first + i] + shift;
        sums[end] = (first + i) * kMaxGemmVectors * panels_.lanes;
      }
    });
    first += pixels.count;
  }
  return count;
}

// The sums rest in memory between taps, and are added in the same order as in registers.
void Gemm::multiply_by_tap(const float* x, Index count, const Panels::Panel& panel,
                           const Epilogue& epilogue, Scratch& scratch) const {
  const Index lanes = panels_.lanes, width = panel.vectors * lanes, pitch = kMaxGemmVectors * lanes;
  const Index channels = std::max<Index>(panel.channels, lanes);
  const float* const bias = weights_->memory.floats() + panel.offset;
  float* sums = aligned_scratch(scratch.sums, (count + 1) * pitch);
  std::copy_n(bias, width, sums);
  std::copy_n(bias + width - lanes, lanes, sums + channels - lanes);
  for (Index i = 1; i < count; ++i) std::copy_n(sums, width, sums + i * pitch);

  const Epilogue untouched{sums};
  GemmArguments a{};
  a.x = x;
  a.rows.count = a.columns.count = 1;
  a.depth = panels_.inputs;
  a.resumes = true;
  a.channels = a.end_kept = int(channels);
  a.epilogue = &untouched;
  a.weights = bias + width;
  for (Index tap = 0, begin = 0; tap < conv_.filter.taps(); begin = scratch.tap_ends[tap++]) {
    if (panel.first_column && tap % conv_.filter.columns.size == 0) continue;
    a.x_offsets = scratch.tap_inputs.data() + begin;
    a.y_offsets = scratch.tap_sums.data() + begin;
    run_tiles(weights_->kernels, panel.vectors, scratch.tap_ends[tap] - begin, a);
    a.weights += a.depth * width;
  }

  for (const PixelClass& pixels : scratch.classes) {
    if (pixels.way != PixelClass::Way::by_tap) continue;
    const Range kept = pixels.kept(panel);
    const Index first = panel.first_channel + kept.begin;
    if (kept.size())
      isa_.finish(epilogue, {sums + kept.begin, pitch, pixels.count, kept.size(),
                             &scratch.y_offsets[pixels.first], first,
                             epilogue.has_slopes ? &weights_->slopes[first] : nullptr});
    sums += pixels.count * pitch;
  }
}

void Gemm::multiply_in_place(Range panels, const Epilogue& epilogue, Scratch& scratch) const {
  const Index pixel = conv_.x_pitch(), pooled = pool_small_classes(scratch);
  for (Index index = panels.begin; index < panels.end; ++index) {
    const Panels::Panel panel = panels_[index];
    const float* const first = scratch.view.x + panel.group * panels_.inputs;
    const bool fetches =
        conv_.filter.taps() == 1 && panels_.floats > kCachedWeights && index + 1 < panels.end;
    const float* const next =
        fetches ? weights_->memory.floats() + panels_[index + 1].offset : nullptr;
    for (const PixelClass& pixels : scratch.classes) {
      if (pixels.way != PixelClass::Way::in_place) continue;
      const Source source{first, &scratch.x_offsets[pixels.first],
                          planes_.tap_step * scratch.view.plane_pitch,
                          rows_.tap_step * scratch.view.row_pitch, columns_.tap_step * pixel};
      multiply(source, pixels, &scratch.y_offsets[pixels.first], pixels.count, panel, next,
               epilogue);
    }
    if (pooled) multiply_by_tap(first, pooled, panel, epilogue, scratch);
  }
}

// Copies one group's inputs under some pixels' windows, as float32.
void Gemm::gather(const void* x, const PixelClass& pixels, Range range, Index group,
                  Scratch& scratch) const {
  const Segment &planes = *pixels.planes, &rows = *pixels.rows, &columns = *pixels.columns;
  const bool one_run =
      !columns.padded && columns_.tap_step == 1 && panels_.inputs == conv_.x_pitch();
  const int run_taps = one_run ? columns.taps : 1;
  const Index run = run_taps * panels_.inputs;
  float* to = scratch.gathered.data();
  for (Index pixel = range.begin; pixel < range.end; ++pixel) {
    const Index line = pixel / columns.count;
    const Index front = planes.input + line / rows.count % planes.count * planes_.input_step;
    const Index top = rows.input + line % rows.count * rows_.input_step;
    const Index left = columns.input + pixel % columns.count * columns_.input_step;
    const Index first = scratch.x_offsets[pixels.first + pixel] + group * panels_.inputs;
    for (int plane = 0; plane < planes.taps; ++plane) {
      const Index plane_start = planes_.source(front + plane * planes_.tap_step) * conv_.in_height;
      for (int row = 0; row < rows.taps; ++row) {
        const Index row_start =
            (plane_start + rows_.source(top + row * rows_.tap_step)) * conv_.in_width;
        for (int tap = 0; tap < columns.taps; tap += run_taps, to += run) {
          const Index column = columns_.source(left + tap * columns_.tap_step);
          const Index offset = first + (row_start + column) * conv_.x_pitch();
          if (conv_.dtype == DType::float16) {
            isa_.widen(static_cast<const std::uint16_t*>(x) + offset, to, run);
          } else {
            std::memcpy(to, static_cast<const float*>(x) + offset, run * sizeof(float));
          }
        }
      }
    }
  }
}

void Gemm::multiply_gathered(const void* x, const PixelClass& pixels, Range panels,
                             const Epilogue& epilogue, Scratch& scratch) const {
  const Index row_floats = pixels.columns->taps * panels_.inputs;
  const Index plane_floats = pixels.rows->taps * row_floats,
              window = pixels.planes->taps * plane_floats;
  const Partition batches(pixels.count, std::max<Index>(1, kGatherFloats / (window + 1)));
  const Index most = batches[0].size();
  Index* const offsets = grown(scratch.gathered_offsets, most);
  fill_steps(offsets, most, 0, window);
  const Source source{grown(scratch.gathered, most * window), offsets, plane_floats, row_floats,
                      panels_.inputs};
  for (Index batch = 0; batch < batches.parts; ++batch) {
    const Range range = batches[batch];
    for (Index index = panels.begin, group = -1; index < panels.end; ++index) {
      const Panels::Panel panel = panels_[index];
      if (panel.group != group) gather(x, pixels, range, group = panel.group, scratch);
      multiply(source, pixels, &scratch.y_offsets[pixels.first + range.begin], range.size(), panel,
               nullptr, epilogue);
    }
  }
}

}  // namespace mtlconv::cpu
