#include "gpu/conversion/convert.h"

#include <algorithm>

#include "gpu/convolution/kernel.h"

namespace mtlconv::gpu {
namespace {

using detail::Conversion;
using Order = Conversion::Order;

// Images, pixels and slices.
using Counts = std::array<int64_t, 3>;

// One tensor of a conversion, with the 64-bit steps that the kernels do without.
struct Side {
  Side(const Conversion& c, Order order, const detail::Buffer& data, DType dtype)
      : buffer(data), size(size_of(dtype)), padded(order == Order::slices) {
    steps = {c.pixels * c.channels, c.channels, 4};
    if (order == Order::nchw) steps = {c.pixels * c.channels, 1, 4 * c.pixels};
    if (order == Order::slices) steps = {4, 4 * c.batch, 4 * c.batch * c.pixels};
    lane = order == Order::nchw ? c.pixels : 1;
    aligned = padded || (order == Order::nhwc && (c.channels % 4 == 0 || c.batch * c.pixels == 1));
  }
  int64_t offset(const Counts& at) const {
    return at[0] * steps[0] + at[1] * steps[1] + at[2] * steps[2];
  }
  // A step that overflows here belongs to an axis of which the job has only one index.
  Steps narrowed() const {
    return {uint(steps[0]), uint(steps[1]), uint(steps[2]), uint(lane), padded, aligned};
  }

  const detail::Buffer& buffer;
  std::size_t size;
  bool padded, aligned;
  Counts steps;
  int64_t lane;
};

bool transposes(const Conversion& c) { return c.from == Order::nchw || c.to == Order::nchw; }

struct Converter {
  // Halves the box along its longest reach until 32-bit offsets cover it.
  void enqueue(Counts first, Counts counts) const {
    Counts reach;
    for (int i = 0; i < 3; ++i) reach[i] = (counts[i] - 1) * std::max(from.steps[i], to.steps[i]);
    if (reach[0] + reach[1] + reach[2] < detail::kElementLimit / 2) return submit(first, counts);
    const auto axis = std::max_element(reach.begin(), reach.end()) - reach.begin();
    const int64_t whole = counts[axis],
                  half = whole > 16 ? round_up<int64_t>(whole / 2, 8) : whole / 2;
    counts[axis] = half;
    enqueue(first, counts);
    first[axis] += half;
    counts[axis] = whole - half;
    enqueue(first, counts);
  }

  void submit(const Counts& first, const Counts& counts) const {
    const bool tiled = transposes(conversion);
    ConvertParams p = {};
    p.batch = uint(counts[0]);
    p.pixels = uint(counts[1]);
    p.channels = uint(std::min(4 * counts[2], conversion.channels - 4 * first[2]));
    p.slice_tiles = divisor(ceil_div<int64_t>(p.channels, tiled ? TRANSPOSE_TILE : 4));
    p.pixel_tiles = divisor(ceil_div<int64_t>(p.pixels, tiled ? TRANSPOSE_TILE : 1));
    p.from = from.narrowed();
    p.to = to.narrowed();

    Job job;
    job.pipeline = &pipeline;
    job.arguments[kX] = {&from.buffer, from.offset(first) * from.size};
    job.arguments[kY] = {&to.buffer, to.offset(first) * to.size};
    job.params = &p;
    job.params_bytes = sizeof(p);
    job.threads = std::min(pipeline.max_threads, 128);
    const int64_t tiles = counts[0] * p.pixel_tiles.value * p.slice_tiles.value;
    job.groups = uint(tiled ? tiles : ceil_div<int64_t>(tiles, job.threads));
    job.seconds = streaming_seconds(machine_for(queue.limits()),
                                    double(counts[0] * counts[1] * counts[2]) * 32);
    job.continues = first != Counts{};
    queue.submit(job);
  }

  Queue& queue;
  const Conversion& conversion;
  const Pipeline& pipeline;
  Side from, to;
};

}  // namespace

std::string conversion_kernel(const Conversion& conversion) {
  return entry_point(
      entry_point(transposes(conversion) ? "transpose" : "convert", conversion.from_dtype),
      conversion.to_dtype);
}

void enqueue_conversion(Queue& queue, const Conversion& c, const detail::Buffer& from,
                        detail::Buffer& to) {
  const Converter converter = {queue, c, queue.pipeline("convert", conversion_kernel(c)),
                               Side(c, c.from, from, c.from_dtype), Side(c, c.to, to, c.to_dtype)};
  converter.enqueue({}, {c.batch, c.pixels, ceil_div<int64_t>(c.channels, 4)});
}

}  // namespace mtlconv::gpu
