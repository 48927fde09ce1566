#include "gpu/first_use.h"

#include <algorithm>

#include "runtime/trial.h"

namespace mtlconv::gpu {
namespace {

using detail::Buffer;
using detail::Conversion;

constexpr char kDisagrees[] = "its result on a small input disagrees with the CPU's";

struct Channels {
  int inputs, outputs, groups;
};

Convolution sample(bool transposed, int size, int stride, Channels channels, DType dtype) {
  Convolution conv;
  Filter& filter = conv.filter;
  filter.transposed = transposed;
  filter.in_channels = channels.inputs;
  filter.out_channels = channels.outputs;
  filter.groups = channels.groups;
  filter.rows = filter.columns = {size, stride, 1};
  filter.has_slopes = true;
  filter.low = -4;
  filter.high = 4;
  conv.dtype = dtype;
  conv.batch = 2;
  conv.in_height = transposed ? 4 : 9;
  conv.in_width = transposed ? 5 : 12;
  const int pad = conv.pad_top = conv.pad_left = (size - 1) / 2;
  const auto outputs = [&](int inputs) {
    return transposed ? (inputs - 1) * stride + size - pad : (inputs + 2 * pad - size) / stride + 1;
  };
  conv.out_height = outputs(conv.in_height);
  conv.out_width = outputs(conv.in_width);
  return conv;
}

// A small problem that `kernel` supports, with borders, partial tiles and the whole epilogue.
std::optional<Convolution> sample_problem(const Kernel& kernel, DType dtype) {
  constexpr Channels kChannels[] = {{24, 20, 1}, {8, 8, 8}, {3, 3, 3}, {1, 1, 1}, {4, 8, 4},
                                    {2, 8, 2},   {8, 1, 1}, {8, 2, 1}, {8, 3, 1}, {8, 4, 1}};
  for (const bool transposed : {false, true}) {
    for (const Channels channels : kChannels) {
      for (const int size : {3, 5, 7, 4, 2, 1}) {
        for (const int stride : {2, 1, 3, 4}) {
          const Convolution conv = sample(transposed, size, stride, channels, dtype);
          if (kernel.supports(conv)) return conv;
        }
      }
    }
  }
  return {};
}

void check_sample(detail::Backend& backend, const Convolution& conv, detail::Candidate candidate) {
  candidate.packing = int(all_kernels()[candidate.id]->packing(conv));
  candidate.splits = std::min(candidate.splits, 2);  // The matrix kernels' sample fills two.
  candidate.seconds = 0;

  const detail::Weights weights = detail::random_weights(conv.filter);
  const auto executable = backend.prepare(conv, candidate, backend.pack(conv, weights, candidate));
  if (!detail::Trial(backend, conv, weights, true).passes(*executable)) {
    throw DeviceError(kDisagrees);
  }
}

}  // namespace

void check_convolution(detail::Backend& backend, const Convolution& real,
                       detail::Candidate candidate) {
  const Kernel& kernel = *all_kernels()[candidate.id];
  Convolution conv = sample_problem(kernel, real.dtype).value();
  conv.filter.smooth = real.filter.smooth;
  check_sample(backend, conv, candidate);

  // The matrix kernels have other code for odd channel counts.
  if (!kernel.needs_matrix_units) return;
  --conv.filter.out_channels;
  Convolution all_odd = conv;
  --all_odd.filter.in_channels;
  check_sample(backend, kernel.supports(all_odd) ? all_odd : conv, candidate);
}

void check_conversion(detail::Backend& backend, Conversion c,
                      const std::function<void(const Conversion&, const Buffer&, Buffer&)>& run) {
  c.batch = 2;
  c.pixels = 35;
  c.channels = 38;
  const auto count = [&](Conversion::Order order) {
    return c.batch * c.pixels *
           (order == Conversion::Order::slices ? round_up<int64_t>(c.channels, 4) : c.channels);
  };
  auto from = detail::random_values(count(c.from), c.from_dtype);
  std::vector<std::byte> expected(count(c.to) * size_of(c.to_dtype));
  Buffer on_host(expected.data(), expected.size());
  cpu::backend()->convert(c, Buffer(from.data(), from.size()), on_host);

  const auto to = detail::poisoned(backend, expected.size());
  run(c, *backend.upload(from.data(), from.size()), *to);
  if (!detail::agree(detail::download(backend, *to), expected, c.to_dtype, 1)) {
    throw DeviceError(kDisagrees);
  }
}

}  // namespace mtlconv::gpu
