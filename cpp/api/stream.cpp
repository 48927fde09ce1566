// Counts a stream's frames and outputs, and turns each chunk into a step. A short chunk's outputs
// are that step's own. A longer one is joined with the history, and goes to the layer's kernels.
#include <mtlconv/stream.h>

#include "api/layer_state.h"
#include "base/elements.h"
#include "ops/stream_step.h"

namespace mtlconv {
namespace detail {

using std::int64_t;

class StreamState {
 public:
  explicit StreamState(std::shared_ptr<LayerState> of);

  // What is known of the signal so far.
  struct Signal {
    Device device;
    DType dtype;
    int64_t batch;
    Filter filter;
    std::shared_ptr<Buffer> history = {}, joined = {};
    std::shared_ptr<const Packed> weights = {};
    int64_t frames = 0, outputs = 0;
    int head = 0;
    // For the last few kinds of step: their sizes, and the kernel if one takes them.
    std::vector<std::pair<std::array<int, 4>, std::optional<Choice>>> choices = {};
  };

  // A chunk that has been found to fit.
  struct Chunk {
    Images images;
    Filter filter;
    std::size_t rank;
    int64_t outputs;
  };

  Chunk examine(const Shape& shape) const;
  Chunk last() const;
  Shape result_shape(const Chunk& chunk) const {
    return shape_of({chunk.images.batch, 1, chunk.outputs, chunk.filter.out_channels}, chunk.rank,
                    definition.options.layout, 1);
  }
  DType dtype_for(DType given) const {
    return signal ? signal->dtype : definition.options.dtype.value_or(given);
  }
  std::optional<Device> device() const {
    return signal ? signal->device : definition.options.device;
  }
  void advance(const Chunk& chunk, const Device& device, DType dtype, const Buffer* x, Buffer& y);

  const std::shared_ptr<LayerState> layer;
  const Definition& definition;
  std::mutex mutex;
  std::optional<Signal> signal;
  Chunk previous;  // Its shape outlasts a signal.

 private:
  int64_t outputs_after(int64_t frames, bool ends) const;
  StreamStep step_for(const Signal& now, const Chunk& chunk) const;
  std::optional<Choice> choice_for(Signal& now, const StreamStep& step) const;
  std::shared_ptr<const Packed> weights_for(const Signal& now, const StreamStep& step,
                                            const Choice& choice) const;
  void launch(Signal& now, const StreamStep& step, const Choice& choice, const Buffer* x,
              Buffer& y) const;
  void convolve(Signal& now, StreamStep step, const Buffer* x, Buffer& y) const;

  const Window window_;
  const bool transposed_;
  int64_t before_, after_;  // Transposed, the second is less any output_padding.
  int64_t length_;          // The most frames that a later output can need.
};

StreamState::StreamState(std::shared_ptr<LayerState> of)
    : layer(std::move(of)),
      definition(layer->definition),
      previous{{1, 1, 0, 1}, definition.filter(), 2, 0},
      window_(definition.filter().columns),
      transposed_(definition.filter().transposed) {
  const char* name = name_of(definition.op);
  if (rank_of(definition.op) != 1) refuse(name, "only a 1-D layer has a stream");
  const Padding& padding = definition.geometry().padding;
  const int64_t span = window_.span(), stride = window_.stride;
  before_ = padding.left, after_ = padding.right;
  if (padding.is_same) {
    if (!transposed_ && stride > 1 && span > 1) {
      refuse(name, "a stream needs a fixed padding, but padding='same' at stride=", stride,
             " depends on the signal's length; give (left, right) or 'causal'");
    }
    const int64_t total = transposed_ ? span - stride : span - 1;
    before_ = std::max<int64_t>(total, 0) / 2, after_ = total - before_;
  }
  if (definition.options.padding_mode != PaddingMode::zeros && before_ + after_ > 0) {
    refuse(name, "a stream needs padding_mode='zeros', since it has not seen the whole signal");
  }
  after_ -= definition.geometry().output_padding.columns;
  const int64_t withheld = std::max<int64_t>(stride - span + after_, 0);
  length_ = std::max<int64_t>(transposed_ ? ceil_div(span - 1 + withheld, stride) : span - 1, 1);
}

// Those that no later frame can change, or take out of the result.
int64_t StreamState::outputs_after(int64_t frames, bool ends) const {
  if (frames == 0) return 0;
  const int64_t span = window_.span(), stride = window_.stride;
  if (!transposed_) {
    const int64_t padded = before_ + frames + (ends ? after_ : 0);
    return padded < span ? 0 : (padded - span) / stride + 1;
  }
  const int64_t whole = (frames - 1) * stride + span - after_;
  return std::max<int64_t>((ends ? whole : std::min(whole, frames * stride)) - before_, 0);
}

StreamState::Chunk StreamState::examine(const Shape& shape) const {
  const char* name = name_of(definition.op);
  const Images images = parse_images(name, "chunk", shape, definition.options.layout, 1);
  if (images.channels == 0) refuse(name, "chunk has shape ", shape, ", but must have channels");
  if (std::max({images.batch, images.width, images.channels, images.elements()}) >= kElementLimit) {
    refuse(name, "chunk has shape ", shape, ", but the limit is under 2^31 elements");
  }
  if (signal && (images.batch != signal->batch || images.channels != signal->filter.in_channels)) {
    refuse(name, "chunk of shape ", shape, " has a batch of ", images.batch, " and ",
           images.channels, " channels, but the stream has a batch of ", signal->batch, " and ",
           signal->filter.in_channels, " channels");
  }
  const Filter filter = definition.filter_for(shape, images);
  const int64_t frames = (signal ? signal->frames : 0) + images.width;
  const int64_t outputs = outputs_after(frames, false) - (signal ? signal->outputs : 0);
  const double widest =
      std::max(2. * length_ * filter.in_channels, 1. * outputs * filter.out_channels);
  if (widest * std::max<int64_t>(images.batch, 1) >= kElementLimit) {
    refuse(name, "chunk of shape ", shape, " would give ", outputs, " outputs from a history of ",
           length_, " frames, but the limit for each is under 2^31 elements");
  }
  return {images, filter, shape.size(), outputs};
}

StreamState::Chunk StreamState::last() const {
  Chunk chunk = previous;
  chunk.images.width = 0;
  chunk.outputs = signal ? outputs_after(signal->frames, true) - signal->outputs : 0;
  return chunk;
}

StreamStep StreamState::step_for(const Signal& now, const Chunk& chunk) const {
  StreamStep step;
  step.dtype = now.dtype, step.batch = now.batch, step.filter = now.filter;
  step.length = int(length_), step.kept = int(std::min(now.frames, length_)), step.head = now.head;
  step.frames = int(chunk.images.width),
  step.count = int(std::min(chunk.outputs, kElementLimit - 1));
  // A single frame lies both ways.
  step.channels_first =
      definition.options.layout == Layout::ncl && std::max(step.frames, step.count) > 1;
  const int64_t first = transposed_ ? now.outputs + before_ - now.frames * window_.stride
                                    : now.outputs * window_.stride - before_ - now.frames;
  step.first = step.count > 0 ? int(std::clamp(first, 1 - kElementLimit, kElementLimit - 1)) : 0;
  return step;
}

std::optional<Choice> StreamState::choice_for(Signal& now, const StreamStep& step) const {
  constexpr std::size_t kMostRemembered = 16;
  step.validate();
  const std::array key = {int(step.gives) * 2 + step.channels_first, step.frames, step.count,
                          step.spacing};
  for (const auto& [known, choice] : now.choices) {
    if (known == key) return choice;
  }
  Backend& backend = Access::backend(now.device);
  const Choices choices = rank(backend, step);
  std::optional<Choice> choice;
  try {
    choice = first_usable(backend, backend, step, choices, name_of(definition.op));
  } catch (const NoUsableKernel& error) {
    if (step.gives == StreamStep::Gives::frames) throw;
    if (!choices.empty()) warn(join(error.what(), "; each step takes two launches instead"));
  }
  if (now.choices.size() == kMostRemembered) now.choices.erase(now.choices.begin());
  now.choices.emplace_back(key, choice);
  return choice;
}

std::shared_ptr<const Packed> StreamState::weights_for(const Signal& now, const StreamStep& step,
                                                       const Choice& choice) const {
  const auto known = std::atomic_load(&layer->stream_weights);
  const int channels = now.filter.in_channels;
  if (known && known->device == now.device && known->dtype == now.dtype &&
      known->channels == channels)
    return known->packed;
  Constants storage;
  const auto packed = choice.kernel->pack(step, definition.weights(step.convolution(), storage),
                                          choice, Access::backend(now.device));
  std::atomic_store(&layer->stream_weights,
                    std::make_shared<const LayerState::StreamWeights>(
                        LayerState::StreamWeights{now.device, now.dtype, channels, packed}));
  return packed;
}

void StreamState::launch(Signal& now, const StreamStep& step, const Choice& choice, const Buffer* x,
                         Buffer& y) const {
  const bool sums = step.gives == StreamStep::Gives::outputs;
  if (sums && !now.weights) now.weights = weights_for(now, step, choice);
  Step only = choice.kernel->program(step, choice, sums ? now.weights : nullptr).steps().at(0);
  // As an output the history carries a failure on to every later result.
  only.bindings[0] = Binding::output(1), only.continues = true;
  const Buffer *const inputs[] = {nullptr, x}, *const outputs[] = {&y, now.history.get()};
  Access::backend(now.device).launch(only, BoundBuffers{inputs, outputs, nullptr}.of(only));
}

void StreamState::convolve(Signal& now, StreamStep step, const Buffer* x, Buffer& y) const {
  constexpr std::size_t kMostKeptBytes = 1 << 20;
  const int64_t span = window_.span(), stride = window_.stride;
  const auto floor_div = [](int64_t a, int64_t b) { return -ceil_div(-a, b); };
  Excerpt excerpt = {0, step.count, window_.dilation,
                     step.channels_first ? Layout::ncl : Layout::nlc};
  int64_t frames = (step.count - 1) * stride + span;
  if (transposed_) {
    const int64_t first =
        std::min(ceil_div(step.first - span + 1, stride), floor_div(step.first, stride));
    frames = floor_div(int64_t{step.first} + step.count - 1, stride) - first + 1;
    excerpt.crop = step.first - first * stride, step.first = int(first);
  } else if (step.count == 1) {  // Most of a dilated window's frames are not read.
    frames = window_.size, step.spacing = std::exchange(excerpt.dilation, 1);
  }
  step.gives = StreamStep::Gives::frames;
  if (step.count > 0) step.count = int(std::min(frames, kElementLimit - 1));
  const Choice choice = *choice_for(now, step);
  if (step.count == 0) return launch(now, step, choice, x, y);

  Backend& backend = Access::backend(now.device);
  const Shape shape = step.output().shape;
  Call call = {now.dtype};
  call.excerpt = excerpt;
  const auto route = layer->routes.find(backend, now.device, shape, call);
  const std::size_t bytes = element_count(shape) * size_of(now.dtype);
  const auto joined =
      now.joined && now.joined->bytes >= bytes ? now.joined : backend.allocate(bytes);
  if (bytes <= kMostKeptBytes) now.joined = joined;
  launch(now, step, choice, x, *joined);
  backend.encode(route->program, {joined.get()}, y);
}

// Until its last lines it changes only caches, and frames of the history that are not yet counted.
void StreamState::advance(const Chunk& chunk, const Device& device, DType dtype, const Buffer* x,
                          Buffer& y) {
  const int64_t frames = chunk.images.width;
  std::optional<Signal> fresh;
  Signal& now =
      signal ? *signal : fresh.emplace(Signal{device, dtype, chunk.images.batch, chunk.filter});
  if (!signal) {
    definition.check_range(dtype);
    now.history = Access::backend(device).allocate(now.batch * 2 * length_ *
                                                   now.filter.in_channels * size_of(dtype));
  }
  const StreamStep step = step_for(now, chunk);
  if (now.batch > 0 && frames + chunk.outputs > 0) {
    const auto choice = choice_for(now, step);
    choice ? launch(now, step, *choice, x, y) : convolve(now, step, x, y);
  }
  now.frames += frames, now.outputs += chunk.outputs, now.head = step.place_of(step.stored());
  if (fresh) signal = std::move(fresh);
  previous = chunk;
}

namespace {

// A chunk on the stream's device and of its type.
Tensor suited(const StreamState& state, const Tensor& chunk) {
  Access::buffer(chunk);
  if (const auto device = state.device(); device && chunk.device() != *device) {
    refuse(name_of(state.definition.op), "chunk is on device ", chunk.device().name(),
           ", but the stream is on ", device->name(), "; devices cannot be mixed");
  }
  const DType dtype = state.dtype_for(chunk.dtype());
  return dtype == chunk.dtype() ? chunk : to_device(chunk, dtype);
}

}  // namespace
}  // namespace detail

using detail::Access;

Stream Layer::stream() const { return Stream(std::make_shared<detail::StreamState>(state_)); }

Tensor Stream::operator()(const Tensor& chunk) {
  const std::lock_guard lock(state_->mutex);
  const auto fitted = state_->examine(chunk.shape());
  const Tensor x = suited(*state_, chunk);
  Tensor y(state_->result_shape(fitted), x.dtype(), x.device());
  state_->advance(fitted, x.device(), x.dtype(), Access::buffer(x).get(), *Access::buffer(y));
  return y;
}

void Stream::run(const Tensor& chunk, Tensor& out) {
  const std::lock_guard lock(state_->mutex);
  const char* name = name_of(state_->definition.op);
  const auto fitted = state_->examine(chunk.shape());
  const Tensor x = suited(*state_, chunk);
  const Shape shape = state_->result_shape(fitted);
  detail::Buffer &from = *Access::buffer(x), &to = *Access::buffer(out);
  if (out.shape() != shape || out.dtype() != x.dtype() || out.device() != x.device()) {
    detail::refuse(name, "out is ", name_of(out.dtype()), " of shape ", out.shape(), " on ",
                   out.device().name(), ", but must be as the result is, ", name_of(x.dtype()),
                   " of shape ", shape, " on ", x.device().name());
  }
  const Tensor apart = to.overlaps(from) ? to_device(x) : x;
  state_->advance(fitted, x.device(), x.dtype(), Access::buffer(apart).get(), to);
}

HostArray Stream::operator()(const ArrayView& chunk) {
  using namespace detail;
  const std::lock_guard lock(state_->mutex);
  const auto fitted = state_->examine(chunk.shape);
  check_address(name_of(state_->definition.op), "chunk", chunk);
  const DType dtype = state_->dtype_for(chunk.dtype);
  const auto converted =
      dtype == chunk.dtype ? std::vector<std::byte>() : stored_as(to_floats(chunk), dtype);
  const Buffer x(const_cast<void*>(dtype == chunk.dtype ? chunk.data : converted.data()),
                 element_count(chunk.shape) * size_of(dtype));
  const Shape shape = state_->result_shape(fitted);
  return on_own_device(state_->device(), [&](const Device& device) {
    Backend& backend = Access::backend(device);
    auto y = backend.allocate(element_count(shape) * size_of(dtype));
    state_->advance(fitted, device, dtype,
                    backend.is_host ? &x : backend.upload(x.host, x.bytes).get(), *y);
    return finished(backend, std::move(y), shape, dtype);
  });
}

Shape Stream::output_shape(const Shape& chunk) const {
  const std::lock_guard lock(state_->mutex);
  return state_->result_shape(state_->examine(chunk));
}

DType Stream::output_dtype(DType chunk) const {
  const std::lock_guard lock(state_->mutex);
  return state_->dtype_for(chunk);
}

Tensor Stream::flush() {
  const std::lock_guard lock(state_->mutex);
  const auto rest = state_->last();
  const Device device = state_->device().value_or(detail::cpu_device());
  Tensor y(state_->result_shape(rest), state_->dtype_for(DType::float32), device);
  if (state_->signal) state_->advance(rest, device, y.dtype(), nullptr, *Access::buffer(y));
  state_->signal.reset();
  return y;
}

void Stream::reset() {
  const std::lock_guard lock(state_->mutex);
  state_->signal.reset();
}

}  // namespace mtlconv
