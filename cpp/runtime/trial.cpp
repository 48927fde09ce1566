#include "runtime/trial.h"

#include <cmath>

#include "base/elements.h"
#include "ops/copy.h"
#include "runtime/planner.h"

namespace mtlconv::detail {
namespace {

constexpr std::size_t kGuardElements = 64;  // After the output.
constexpr int kMostTimedRuns = 48;
constexpr std::size_t kMostSharpened = 1 << 20;  // Elements. Only the tuner's inputs have more.

// An operand's values in their whole tensor, with NaN around a slice.
template <typename Values, typename Place>
std::vector<float> in_tensor(const Values& values, const Operand& operand, Slice slice,
                             Place place) {
  const std::size_t channels = operand.shape.back(), pitch = slice.pitch(channels);
  std::vector<float> tensor(values.size() / channels * pitch, NAN);
  for (std::size_t pixel = 0; pixel * channels < values.size(); ++pixel) {
    for (std::size_t c = 0; c < channels; ++c)
      tensor[pixel * pitch + place(c)] = values[pixel * channels + c];
  }
  return tensor;
}

// Unless it must be `whole`, only the part of a large input that then repeats.
std::vector<float> input_values(const Operation& op, int index, bool whole, bool with_nan) {
  const auto [shape, dtype] = op.inputs()[index];
  const std::size_t count = element_count(shape);
  const bool is_sharpened = index == 0 && count <= kMostSharpened;
  whole |= is_sharpened || with_nan;
  auto values = random_values(whole ? count : std::min(count, kRandomPeriod), dtype, index);
  if (is_sharpened) {
    op.sharpen(values);
    for (float& value : values) value = rounded(value, dtype);
  }
  if (with_nan && index == 0) values[round_up<std::size_t>(count / 2 + 1, shape.back()) - 1] = NAN;
  return values;
}

std::vector<std::byte> random_input(const Operation& op, int index, bool with_nan) {
  const Operand input = op.inputs()[index];
  const Slice slice = op.input_slices[index];
  const std::size_t count = element_count(input.shape);
  const auto values = input_values(op, index, !slice.is_dense(), with_nan);
  const auto place = [&](std::size_t channel) { return slice.before + channel; };
  if (!slice.is_dense()) return stored_as(in_tensor(values, input, slice, place), input.dtype);
  // The tuner's inputs are large, and repeating bytes is quick.
  const std::vector<std::byte> period = stored_as(values, input.dtype);
  std::vector<std::byte> bytes(count * size_of(input.dtype));
  for (std::size_t at = 0; at < bytes.size(); at += period.size()) {
    std::memcpy(&bytes[at], period.data(), std::min(period.size(), bytes.size() - at));
  }
  return bytes;
}

// The host reads a caller's array where it lies, which is rarely at the start of a cache line. That
// slows some kernels far more than others.
std::shared_ptr<Buffer> like_an_input(Backend& backend, const std::vector<std::byte>& values) {
  if (!backend.is_host) return backend.upload(values.data(), values.size());
  constexpr std::size_t kMallocAlignment = 16;
  const auto block = backend.allocate(kMallocAlignment + values.size());
  const auto input = backend.adopt(block->host, kMallocAlignment, values.size(), block);
  std::copy(values.begin(), values.end(), static_cast<std::byte*>(input->host));
  return input;
}

}  // namespace

Trial::Trial(Backend& backend, const Operation& op, bool with_nan)
    : backend_(backend), op_(op), with_nan_(with_nan), constants_(op.random_constants()) {
  auto& [inputs, output] = copies_[0];
  for (int index = 0; index < int(op.inputs().size()); ++index) {
    inputs.push_back(like_an_input(backend, random_input(op, index, with_nan)));
  }
  auto [shape, dtype] = op.output();
  shape.back() = op.output_slice.pitch(shape.back());
  output = backend.allocate((element_count(shape) + kGuardElements) * size_of(dtype));
}

void Trial::rotate_past(const CacheFlush& flush) {
  flush_ = &flush;
  const auto duplicate = [&](const Buffer& source, DType dtype) {
    const Copy all({std::int64_t(source.bytes / size_of(dtype))}, dtype, dtype);
    auto target = backend_.allocate_unpooled(source.bytes);
    backend_.encode(plan(backend_, backend_, all, "tune"), {&source}, *target);
    return target;
  };
  const std::vector<Operand> inputs = op_.inputs();
  double bytes = double(copies_[0].output->bytes);
  for (const auto& input : copies_[0].inputs) bytes += double(input->bytes);
  try {
    while (copies_.size() < std::min<double>(flush.bytes() / bytes, kMostTimedRuns)) {
      // The output is copied too, since new memory is slow the first time.
      Operands next = {{}, duplicate(*copies_[0].output, op_.output().dtype)};
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        next.inputs.push_back(duplicate(*copies_[0].inputs[i], inputs[i].dtype));
      }
      copies_.push_back(std::move(next));
    }
  } catch (const std::bad_alloc&) {
    copies_.resize((copies_.size() + 1) / 2);  // The kernels need room as well.
  } catch (const NoUsableKernel&) {            // Then there is one copy.
  }
}

Program Trial::compile(const Choice& choice) {
  auto& packed = packings_[choice.packing];
  if (!packed) packed = choice.kernel->pack(*as_seen(op_, choice), constants_, choice, backend_);
  return detail::compile(backend_, backend_, op_, choice, packed);
}

void Trial::run(const Program& program, std::size_t copy) {
  const Operands& operands = copies_[copy % copies_.size()];
  Inputs inputs = {};
  for (std::size_t i = 0; i < operands.inputs.size(); ++i) inputs[i] = operands.inputs[i].get();
  backend_.encode(program, inputs, *operands.output);
}

double Trial::time(const Program& program, double expected, double duration) {
  const int runs = int(std::clamp<double>(duration / expected, 1, kMostTimedRuns));
  const auto enqueue = [&] {
    for (int i = 0; i < runs; ++i) run(program, i);
  };
  if (flush_) flush_->run();
  return backend_.time(enqueue) / runs;
}

std::vector<float> Trial::result(const Choice& choice) {
  std::shared_ptr<Buffer>& output = copies_[0].output;
  std::vector<std::byte> bytes(output->bytes, std::byte{0xff});
  output.reset();
  output = backend_.upload(bytes.data(), bytes.size());
  run(compile(choice));
  backend_.download(*output, bytes.data());
  const DType dtype = op_.output().dtype;
  std::vector<float> values(bytes.size() / size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = element(bytes.data(), dtype, i);
  return values;
}

std::vector<float> Trial::reference() const {
  std::vector<Doubles> inputs;
  for (int index = 0; index < int(op_.inputs().size()); ++index) {
    const auto values = input_values(op_, index, true, with_nan_);
    inputs.emplace_back(values.begin(), values.end());
  }
  auto expected = in_tensor(op_.reference(inputs, constants_), op_.output(), op_.output_slice,
                            [&](std::size_t channel) { return op_.output_place(channel); });
  expected.resize(expected.size() + kGuardElements, NAN);
  return expected;
}

bool Trial::agrees(const std::vector<float>& actual, const std::vector<float>& expected) const {
  float worst = 0, scale = op_.least_scale();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(actual[i]) != std::isnan(expected[i])) return false;
    if (!std::isfinite(expected[i])) continue;  // Only a caller's own clamp gives infinity.
    worst = std::max(worst, std::abs(actual[i] - expected[i]));
    scale = std::max(scale, std::abs(expected[i]));
  }
  return worst <= op_.tolerance() * scale;
}

}  // namespace mtlconv::detail
