#include "cpu/block/block_walk.h"

#include <cstring>

namespace mtlconv::cpu {
namespace {

struct BlockScratch {
  Bands::ByValue<std::vector<float>> values;
  std::vector<float> residual;
};

// With the vector more that a layer may read.
char* room_for_rows(std::vector<float>& scratch, Index bytes) {
  return reinterpret_cast<char*>(aligned_scratch(scratch, ceil_div<Index>(bytes, 4) + kMaxLanes));
}

// Where an image would start if these were its rows from `first` on. That may be anywhere, so this
// is not pointer arithmetic.
char* origin_of(const void* rows, Index first, Index row_bytes) {
  return reinterpret_cast<char*>(reinterpret_cast<std::uintptr_t>(rows) - first * row_bytes);
}

}  // namespace

void BlockWalk::run(const Addresses& at) const {
  const int threads = useful_threads(cycles_ * kSecondsPerCycle);
  const Partition strips = bands_.strips(cycles_, threads);
  parallel_for(block_.batch * strips.parts, threads, [&](Index task) {
    const Range strip = strips.next(task);
    run_strip(at, task, strip);
  });
}

void BlockWalk::run_strip(const Addresses& at, Index image, Range strip) const {
  BlockScratch& scratch = thread_scratch<BlockScratch>();
  const Convolution& last = bands_.layers.back();
  const std::size_t count = layers_.size();
  const Index y_row = bands_.row_bytes[count];
  const auto image_of = [&](int operand, Index elements) {
    return at[operand] ? Elements(isa_, at[operand], block_.dtype).bytes(image * elements)
                       : nullptr;
  };
  const char* const residual =
      image_of(kResidual, bands_.residual_pitch * last.out_height * last.out_width);
  Bands::ByValue<char*> origins = {image_of(kX, bands_.layers[0].image_inputs())};
  origins[count] = image_of(kY, last.image_outputs());

  const Partition bands(strip.size(), bands_.height);
  char* staged = nullptr;
  if (bands_.stages_residual) {
    staged = room_for_rows(scratch.residual, bands[0].size() * y_row);
    std::memset(staged, 0, bands[0].size() * y_row);
  }
  Bands::ByValue<Range> held = {};
  for (Index band = 0; band < bands.parts; ++band) {
    const auto needed = bands_.needed(bands[band] + strip.begin);
    for (std::size_t i = bands_.first_held; i < count; ++i) {
      const Index row = bands_.row_bytes[i], first = needed[i].begin;
      char* const buffer = origins[i] = room_for_rows(scratch.values[i], bands_.capacity[i] * row);
      if (needed[i].size() == 0) continue;
      const Range fresh{std::max(first, held[i].end), needed[i].end};
      const Index kept = (fresh.begin - first) * row;
      if (kept) std::memmove(buffer, buffer + (first - held[i].begin) * row, kept);
      held[i] = needed[i], origins[i] = origin_of(buffer, first, row);
      if (fresh.size() == 0) continue;
      if (i == 0) {
        apply_gates(at, image, fresh, buffer + kept);
      } else {
        layers_[i - 1]->run_rows(origins[i - 1], nullptr, origins[i], fresh);
      }
    }
    const Range rows = needed[count];
    if (staged) stage_residual(residual, rows, staged);
    layers_.back()->run_rows(origins[count - 1],
                             staged ? origin_of(staged, rows.begin, y_row) : residual,
                             origins[count], rows);
  }
}

void BlockWalk::apply_gates(const Addresses& at, Index image, Range rows, void* to) const {
  const Convolution& conv = bands_.layers[0];
  const Index channels = conv.filter.in_channels, row = conv.in_width * channels;
  const Index first = image * conv.image_inputs() + rows.begin * row, count = rows.size() * row;
  const Elements x(isa_, at[kX], conv.dtype), gates(isa_, at[kGates], conv.dtype);
  const Elements y(isa_, to, conv.dtype);
  // The gates of several pixels make a run that is worth a call.
  const Index run = std::min(count, round_up<Index>(512, channels));
  float *const factors = scratch_floats(0, run), *const stage = scratch_floats(1, run);
  const float* const given =
      gates.read(image * block_.input_slices[1].pitch(channels), channels, stage);
  for (Index i = 0; i < run; i += channels) std::copy_n(given, channels, factors + i);
  for (Index done = 0; done < count; done += run) {
    const Index length = std::min(run, count - done);
    const float* const values = x.read(first + done, length, stage);
    float* const target = y.target(done, stage);
    isa_.map(Opcode::multiply, {values, {factors}, values, target, length});
    y.write(done, length, target);
  }
}

// The zeros around each pixel's channels are already there.
void BlockWalk::stage_residual(const char* image, Range rows, char* to) const {
  const Convolution& last = bands_.layers.back();
  const Index size = size_of(block_.dtype), bytes = block_.residual_channels() * size;
  const Index pitch = bands_.residual_pitch * size, step = last.y_pitch() * size;
  const char* const from = image + rows.begin * last.out_width * pitch;
  to += block_.residual_zeros.before * size;
  for (Index pixel = 0; pixel < rows.size() * last.out_width; ++pixel) {
    std::memcpy(to + pixel * step, from + pixel * pitch, bytes);
  }
}

}  // namespace mtlconv::cpu
