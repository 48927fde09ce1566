#include "runtime/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/half.h"

namespace mtlconv::detail {
namespace {

// Long arrays repeat, with a prime period that no row or image is likely to share.
constexpr std::size_t kRandomPeriod = 65521;

template <typename Stored, typename Widen>
bool agree_as(const std::vector<std::byte>& actual_bytes,
              const std::vector<std::byte>& expected_bytes, float scale, float tolerance,
              Widen widen) {
  const auto* actual = reinterpret_cast<const Stored*>(actual_bytes.data());
  const auto* expected = reinterpret_cast<const Stored*>(expected_bytes.data());
  float worst = 0;
  for (std::size_t i = 0; i < expected_bytes.size() / sizeof(Stored); ++i) {
    const float wanted = widen(expected[i]);
    if (!std::isfinite(wanted)) continue;  // Only a caller's own clamp leads here.
    const float error = std::abs(widen(actual[i]) - wanted);
    if (std::isnan(error)) return false;
    worst = std::max(worst, error);
    scale = std::max(scale, std::abs(wanted));
  }
  return worst <= tolerance * scale;
}

// The size of a typical sum, which a clamp may hide from the result.
float typical_sum(const Weights& weights) {
  const auto& taps = weights.taps;
  const double squares = std::inner_product(taps.begin(), taps.end(), taps.begin(), 0.0);
  return float(std::sqrt(squares / double(weights.bias.size())));
}

// The CPU reads a caller's array where it lies, which is rarely at the start of a cache line. That
// slows some kernels far more than others.
std::shared_ptr<Buffer> like_an_input(Backend& backend, const std::vector<std::byte>& values) {
  if (&backend != cpu::backend().get()) return backend.upload(values.data(), values.size());
  constexpr std::size_t kMallocAlignment = 16;
  const auto block = backend.allocate(kMallocAlignment + values.size());
  const auto input = backend.adopt(block->host, kMallocAlignment, values.size(), block);
  std::copy(values.begin(), values.end(), static_cast<std::byte*>(input->host));
  return input;
}

}  // namespace

std::vector<std::byte> random_values(std::size_t count, DType dtype) {
  const std::size_t size = size_of(dtype), period = kRandomPeriod * size;
  std::vector<std::byte> bytes(count * size);
  std::minstd_rand engine(unsigned(count % kRandomPeriod) + 1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  for (std::size_t at = 0; at < std::min(period, bytes.size()); at += size) {
    const float value = uniform(engine);
    const std::uint16_t half = to_half(value);
    std::memcpy(&bytes[at], dtype == DType::float32 ? static_cast<const void*>(&value) : &half,
                size);
  }
  for (std::size_t at = period; at < bytes.size(); at += period) {
    std::memcpy(&bytes[at], bytes.data(), std::min(period, bytes.size() - at));
  }
  return bytes;
}

Weights random_weights(const Filter& filter) {
  const auto draw = [](std::size_t count, float scale) {
    const auto bytes = random_values(std::min(count, kRandomPeriod), DType::float32);
    const auto* period = reinterpret_cast<const float*>(bytes.data());
    std::vector<float> values(count);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] =
          i < kRandomPeriod ? from_half(to_half(period[i] * scale)) : values[i - kRandomPeriod];
    }
    return values;
  };
  const std::size_t outputs = filter.out_channels, depth = filter.taps() * filter.group_inputs();
  return {draw(outputs * depth, std::min(3 / std::sqrt(float(depth)), 1.f)), draw(outputs, 1),
          draw(filter.has_slopes ? outputs : 0, 0.5f)};
}

bool agree(const std::vector<std::byte>& actual, const std::vector<std::byte>& expected,
           DType dtype, float scale) {
  return dtype == DType::float32
             ? agree_as<float>(actual, expected, scale, 2e-4f, [](float value) { return value; })
             : agree_as<std::uint16_t>(actual, expected, scale, 4e-3f, from_half);
}

std::shared_ptr<Buffer> poisoned(Backend& backend, std::size_t bytes) {
  const std::vector<std::byte> nans(bytes, std::byte{0xff});
  return backend.upload(nans.data(), bytes);
}

std::vector<std::byte> download(Backend& backend, const Buffer& buffer) {
  std::vector<std::byte> bytes(buffer.bytes);
  backend.download(buffer, bytes.data());
  return bytes;
}

Trial::Trial(Backend& backend, const Convolution& conv, const Weights& weights, bool with_residual)
    : backend_(backend), conv_(conv), weights_(weights) {
  const auto upload = [&](std::int64_t image_elements) {
    return like_an_input(backend, random_values(conv.batch * image_elements, conv.dtype));
  };
  x_ = upload(conv.image_inputs());
  if (with_residual) residual_ = upload(conv.image_outputs());
  y_ = backend.allocate(conv.batch * conv.image_outputs() * size_of(conv.dtype));
}

void Trial::compute_expected() {
  const DType dtype = conv_.dtype;
  auto x = random_values(x_->bytes / size_of(dtype), dtype);
  auto residual = random_values(residual_ ? y_->bytes / size_of(dtype) : 0, dtype);
  expected_.resize(y_->bytes);

  Backend& oracle = *cpu::backend();
  const Candidate first = oracle.candidates(conv_).front();
  const Buffer host_residual(residual.data(), residual.size());
  Buffer host_y(expected_.data(), expected_.size());
  oracle.prepare(conv_, first, oracle.pack(conv_, weights_, first))
      ->run(Buffer(x.data(), x.size()), residual_ ? &host_residual : nullptr, host_y);
}

bool Trial::passes(const Executable& executable) {
  if (expected_.empty()) compute_expected();
  y_.reset();
  y_ = poisoned(backend_, expected_.size());
  run(executable);
  return agree(download(backend_, *y_), expected_, conv_.dtype, typical_sum(weights_));
}

}  // namespace mtlconv::detail
