#include "gpu/convolution/kernel.h"

#include <utility>

#include "base/elements.h"

namespace mtlconv::gpu {

#include "shaders/convolution/finish.h"

namespace {

// 64 is there for pipelines that allow no more than 96.
constexpr int kThreadChoices[] = {64, 128, ANY_THREADS};
// Partial sums stay within this, which also keeps splits to layers too small to fill a GPU.
constexpr double kMostScratchBytes = 16e6;

static_assert(TABLE_SLOTS * 16 <= kLargestTable);

struct PackedConvolution : Packed {
  std::vector<std::byte> table;  // For the end of the parameters: see Limits::tables_in_params.
};

Convolution with_batch(Convolution conv, int64_t batch) {
  conv.batch = batch;
  return conv;
}

double output_count(const Convolution& conv) { return double(conv.y_images().elements()); }

// The passes after the kernel see plain NHWC, whatever it made of that.
FinishParams finish_params(const Convolution& conv, int splits) {
  FinishParams p = {};
  p.epilogue = epilogue_params(conv);
  p.epilogue.aligned = conv.y_alignment() % 4 == 0;
  p.pixels = uint(conv.batch * conv.y_images().pixels());
  p.channels = conv.filter.out_channels;
  p.y_pitch = uint(conv.y_pitch());
  p.blocks = divisor(ceil_div(p.channels, 4u));
  p.splits = splits;
  return p;
}

Step finish_step(const Shader& shader, const std::string& pass, DType dtype,
                 std::vector<Binding> buffers, const FinishParams& p) {
  const int64_t count = int64_t{p.pixels} * p.blocks.value;
  return shader.streaming_step(shader.backend->pipeline("finish", pass + type_of(dtype).suffix),
                               std::move(buffers), bytes_of(p), count, 32.0 * double(count));
}

}  // namespace

double most_partial_sums(const Convolution& conv) {
  if (conv.places) return 1;
  return kMostScratchBytes / sizeof(float) / output_count(conv);
}

Step sum_step(const Shader& shader, const Convolution& conv, int splits,
              std::vector<Binding> buffers) {
  return finish_step(shader, "sum_splits", conv.dtype, std::move(buffers),
                     finish_params(conv, splits));
}

Convolution first_pass(Convolution conv, Smoothing smoothing, const Limits& limits) {
  Filter& filter = conv.filter;
  const Smooth kind = filter.smooth;
  const bool is_swish = kind == Smooth::hardswish || (kind == Smooth::silu && limits.inlines_silu);
  const bool suits_loop = kind != Smooth::tanh && epilogue_params(conv).aligned;
  const bool applies = smoothing == Smoothing::any ||
                       (smoothing == Smoothing::in_loop && suits_loop) ||
                       (smoothing == Smoothing::swishes && is_swish);
  if (!applies || filter.has_slopes || filter.clamps()) filter.smooth = Smooth::none;
  return conv;
}

void add_smooth_pass(Program& program, const Shader& shader, const Convolution& conv,
                     Smoothing smoothing, const Binding& y) {
  if (smooth_seconds(shader, conv, smoothing) == 0) return;
  FinishParams p = finish_params(conv, 1);
  if (conv.output_slice.is_dense()) {  // Then a thread's four may span pixels.
    p.channels *= std::exchange(p.pixels, 1);
    p.blocks = divisor(ceil_div(p.channels, 4u));
  }
  program.add(finish_step(shader, "smooth", conv.dtype, {y}, p));
}

double smooth_seconds(const Shader& shader, const Convolution& conv, Smoothing smoothing) {
  const GpuBackend& backend = *shader.backend;
  if (first_pass(conv, smoothing, backend.limits()).filter.smooth == conv.filter.smooth) return 0;
  return streaming_seconds(backend.machine, 2 * output_count(conv) * double(size_of(conv.dtype)));
}

bool ConvolutionShader::can_run(const Convolution& conv) const {
  if (!conv.has_form(form_) || (needs.half_arithmetic && !conv.allows_half_sums())) return false;
  if (conv.places) {
    const bool is_plain =
        !conv.has_residual && !conv.filter.transposed && conv.filter.smooth == Smooth::none;
    if (!(needs.matrix_units || needs.places_outputs) || !is_plain ||
        conv.output_slice.before > 0 ||
        *std::max_element(conv.places->begin(), conv.places->end()) >= conv.y_pitch()) {
      return false;
    }
  }
  return conv.residual_has_y_pitch() && supports(conv) &&
         packed_shape(packing(conv), conv.filter).elements() < 2.0 * kElementLimit;
}

// Partial sums are dense, wherever the result goes.
Launch ConvolutionShader::first_launch(const Convolution& conv, int threads, int splits) const {
  Convolution own = first_pass(conv, smoothing(), backend->limits());
  if (sums_later(splits)) own.input_slices[1] = own.output_slice = {};
  return launch(own, threads, splits);
}

int64_t ConvolutionShader::images_per_step(const Convolution& conv, int threads, int splits) const {
  const int64_t largest = std::max(conv.image_inputs(), conv.image_outputs());
  int64_t images = std::min(conv.batch, (kElementLimit - 1) / largest);
  while (images > 0 &&
         launch(with_batch(conv, images), threads, splits).groups > kElementLimit / threads) {
    images /= 2;
  }
  // Eights keep the later steps' offsets aligned to 16 bytes, whatever an image's size.
  return images < conv.batch && images > 8 ? images / 8 * 8 : images;
}

double ConvolutionShader::seconds(const Convolution& conv, int threads, int splits) const {
  const Machine& machine = backend->machine;
  const Filter& filter = conv.filter;
  const double size = double(size_of(conv.dtype)), outputs = output_count(conv);
  const double elements = double(conv.x_images().elements()) + outputs +
                          double(filter.out_channels) * filter.taps() * filter.group_inputs();
  Launch made = first_launch(conv, threads, splits);
  if (const M1Code* code = measured_[int(conv.dtype)]) {
    made.work.registers = code->registers;
    made.work.code_bytes = code->bytes;
  }
  const Grid grid = {double(made.groups), threads, needs.slots * 16, elements * size, conv.dtype};
  double total = estimate_seconds(machine, grid, made.work);
  if (sums_later(splits)) total += streaming_seconds(machine, outputs * splits * sizeof(float));
  return total + smooth_seconds(*this, conv, smoothing());
}

void ConvolutionShader::offer(const Operation& op, Choices& choices) const {
  const auto& conv = op.as<Convolution>();
  if (!can_run(conv)) return;
  const Packing order = packing(conv);

  const auto consider = [&](int threads, int splits) {
    const int64_t images = images_per_step(conv, threads, splits);
    // Splits multiply the threads, which can cut up a batch that matrix_patch must take whole.
    if (images < (sums_later(splits) ? conv.batch : 1)) return;
    const double each = seconds(with_batch(conv, images), threads, splits);
    choices.push_back(
        {this, each * double(conv.batch) / double(images), int(order), threads, splits});
  };
  if (needs.threads == 0) {
    const int most_threads = backend->limits().max_threads;
    for (const int threads : kThreadChoices) {
      if (threads <= most_threads) consider(threads, 1);
    }
    if (most_threads < kThreadChoices[0]) consider(most_threads, 1);
    return;
  }
  double most = most_splits(conv);
  if (needs.matrix_units) most = std::min(most, most_partial_sums(conv));
  for (const int splits : kSplitChoices) {
    if (splits == 1 || splits <= most) consider(needs.threads, splits);
  }
}

std::shared_ptr<const Packed> ConvolutionShader::pack(const Operation& op, const Constants& weights,
                                                      const Choice& choice,
                                                      Encoder& encoder) const {
  const auto& conv = op.as<Convolution>();
  const bool is_table = Packing(choice.packing) == Packing::table;
  const std::vector<float> taps = is_table
                                      ? pack_table(conv, weights)
                                      : pack_taps(Packing(choice.packing), conv, weights[kTaps]);
  auto packed = std::make_shared<PackedConvolution>();
  if (is_table && backend->limits().tables_in_params) {
    const auto* first = reinterpret_cast<const std::byte*>(taps.data());
    packed->table.assign(first, first + taps.size() * sizeof(float));
  }
  std::vector<float> bias = pack_bias(Packing(choice.packing), weights);
  if (conv.places) bias.insert(bias.end(), conv.places->begin(), conv.places->end());
  packed->buffers = {conv.dtype == DType::float32 || is_table
                         ? encoder.constant(taps)
                         : encoder.constant(stored_as(taps, conv.dtype)),
                     encoder.constant(bias)};
  return packed;
}

Program ConvolutionShader::program(const Operation& op, const Choice& choice,
                                   const std::shared_ptr<const Packed>& packed) const {
  const auto& whole = op.as<Convolution>();
  const Binding &taps = packed->buffers[kTaps], &bias = packed->buffers[kBias];
  const std::size_t size = size_of(whole.dtype);
  const int64_t images = images_per_step(whole, choice.threads, choice.splits);
  const bool has_partials = sums_later(choice.splits);
  Program program;
  const Binding partials =
      has_partials ? program.add_scratch(sizeof(float) * choice.splits * output_count(whole))
                   : Binding();
  for (int64_t first = 0; first < whole.batch; first += images) {
    const Convolution conv = with_batch(whole, std::min(images, whole.batch - first));
    const Binding x = Binding::input(0) + first * conv.image_inputs() * size;
    const Binding y = Binding::output() + first * conv.image_outputs() * size;
    const Binding residual = conv.has_residual ? Binding::input(1) + y.offset : Binding();
    std::vector<Binding> bindings = {x, taps, bias, residual, y};
    if (needs.matrix_units) bindings.push_back(partials);
    Launch made = first_launch(conv, choice.threads, choice.splits);
    if (const auto& table = static_cast<const PackedConvolution&>(*packed).table; !table.empty()) {
      made.params.resize(round_up<std::size_t>(made.params.size(), 16));
      made.params.insert(made.params.end(), table.begin(), table.end());
    }
    program.add({pipeline(conv), std::move(bindings), std::move(made.params), uint(made.groups),
                 uint(choice.threads), choice.seconds * double(conv.batch) / double(whole.batch)});

    if (has_partials)
      program.add(sum_step(*this, first_pass(conv, smoothing(), backend->limits()), choice.splits,
                           {partials, bias, residual, y}));
    add_smooth_pass(program, *this, conv, smoothing(), y);
  }
  return program;
}

std::optional<Paths> ConvolutionShader::paths(const Operation& op, const Choice& choice) const {
  const auto& conv = op.as<Convolution>();
  if (!can_run(conv) || choice.splits > std::max(most_splits(conv), 1)) return {};
  const int64_t images = images_per_step(conv, choice.threads, choice.splits);
  if (images == 0 || int(packing(conv)) != choice.packing) return {};
  Launch made = first_launch(with_batch(conv, images), choice.threads, choice.splits);
  // sum_splits takes its parts in eights.
  made.paths.insert(made.paths.end(), {choice.packing, made.groups > 1, choice.splits > 1,
                                       needs.matrix_units && choice.splits > 8});
  return std::move(made.paths);
}

}  // namespace mtlconv::gpu
