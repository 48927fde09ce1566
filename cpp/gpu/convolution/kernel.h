// What the host halves of the convolution shaders share. Each says what it supports, how it wants
// its weights, how it is launched and what that costs; the rest of a Kernel follows from those.
#pragma once

#include "gpu/convolution/packing.h"

namespace mtlconv::gpu {

struct Launch {
  std::vector<std::byte> params;
  int64_t groups;
  Work work;
  Paths paths;  // Where its code branches by these parameters, or by its tile.
};

// Shapes and padding, with tiles of single outputs.
Conv conv_params(const Convolution& conv, Packing packing);
EpilogueParams epilogue_params(const Convolution& conv);

template <typename Params>
Params params_for(const Convolution& conv, Packing packing) {
  Params p = {};
  p.conv = conv_params(conv, packing);
  p.epilogue = epilogue_params(conv);
  return p;
}

// The smooth activations that a kernel can apply by itself: those of elementwise/swish.h, for
// aligned outputs those of convolution/smoothing.h, or any.
enum class Smoothing { none, swishes, in_loop, any };

// `conv` as such a kernel sees it: without a smooth activation that must be a second pass.
Convolution first_pass(Convolution conv, Smoothing smoothing, const Limits& limits);
// That pass over `y`, if there is one, and its time.
void add_smooth_pass(Program& program, const Shader& shader, const Convolution& conv,
                     Smoothing smoothing, const Binding& y);
double smooth_seconds(const Shader& shader, const Convolution& conv, Smoothing smoothing);

// The parts into which a reduction may be split. Kernels on the matrix tile leave dense partial
// sums, which stay within a bound, and a second pass adds those up and finishes them.
inline constexpr int kSplitChoices[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
double most_partial_sums(const Convolution& conv);
Step sum_step(const Shader& shader, const Convolution& conv, int splits,
              std::vector<Binding> buffers);

// Whether a tile can overhang the image without its coordinates overflowing.
bool has_headroom(const Convolution& conv);

// The positions q whose uncropped outputs, q * stride and on, are not all cropped away.
struct PositionRange {
  int first, count;
};
PositionRange transposed_positions(const Axis& axis);

class ConvolutionShader : public Shader {
 public:
  using Shader::Shader;

  virtual bool supports(const Convolution& conv) const = 0;
  virtual Packing packing(const Convolution& conv) const = 0;
  // For a convolution that it supports, with under 2^31 elements in the whole batch.
  virtual Launch launch(const Convolution& conv, int threads, int splits) const = 0;
  // The most parts that it can usefully split a threadgroup's work into.
  virtual int most_splits(const Convolution& conv) const = 0;
  virtual Smoothing smoothing() const = 0;

  void offer(const Operation& op, Choices& choices) const final;
  std::shared_ptr<const Packed> pack(const Operation& op, const Constants& weights,
                                     const Choice& choice, Encoder& encoder) const final;
  Program program(const Operation& op, const Choice& choice,
                  const std::shared_ptr<const Packed>& weights) const final;
  std::optional<Paths> paths(const Operation& op, const Choice& choice) const final;

  // The images that one step takes, so that 32-bit offsets and thread numbers suffice; 0 if they
  // do not for a single image.
  int64_t images_per_step(const Convolution& conv, int threads, int splits) const;

 protected:
  Form form_ = Form::images;
  std::array<const M1Code*, 2> measured_ = {};  // For each DType, on Apple's GPUs.

 private:
  // The kernels on the matrix tile split their reduction, and a second pass adds up the parts.
  bool sums_later(int splits) const { return needs.matrix_units && splits > 1; }
  bool can_run(const Convolution& conv) const;
  Launch first_launch(const Convolution& conv, int threads, int splits) const;
  double seconds(const Convolution& conv, int threads, int splits) const;
};

// A family derives from this, with a field for each column of its table of variants, and with the
// first four functions of ConvolutionShader. It may hide these defaults.
struct Variant {
  Needs needs() const { return {}; }
  int most_splits(const Convolution&) const { return 1; }
  Smoothing smoothing() const { return Smoothing::none; }

  // Instructions that make float32 of a loaded vector. Apple's FMAs take float16 as it is.
  double widening_of(const Convolution& conv, int components = 4) const {
    return conv.dtype == DType::float16 && !on_apple ? components : 0;
  }
  // Further instructions for a load that may lie in the padding, where loads are not predicated.
  double guard_of(int components = 4) const { return on_apple ? 1 + components / 2.0 : 0; }
  // `fitted` is NVIDIA's. Apple's code waits for its bias and then for each batch of loads, of
  // which the weights' mostly come from a cache.
  double round_trips(double fitted, double input_batches, double weight_batches = 0) const {
    return on_apple ? 1 + input_batches + weight_batches / 4 : fitted;
  }

  const char* name;
  Platforms platforms;
  bool on_apple = false;  // Whether it is in Apple's build of the shaders.
  int cores = 1;
  Form form = Form::images;
};

template <typename Family>
struct VariantShader final : ConvolutionShader {
  VariantShader(const char* stem, Family settings, Architecture architecture)
      : ConvolutionShader(typeid(Convolution), stem, settings.name, needs_of(settings)),
        variant(settings) {
    form_ = settings.form;
    if (architecture != Architecture::apple) return;
    for (const DType dtype : {DType::float32, DType::float16}) {
      measured_[int(dtype)] = m1_code(name + type_of(dtype).suffix);
    }
  }
  static Needs needs_of(const Family& settings) {
    Needs asks = settings.needs();
    asks.platforms = settings.platforms;
    return asks;
  }
  bool supports(const Convolution& conv) const override { return variant.supports(conv); }
  Packing packing(const Convolution& conv) const override { return variant.packing(conv); }
  int most_splits(const Convolution& conv) const override { return variant.most_splits(conv); }
  Smoothing smoothing() const override { return variant.smoothing(); }
  Launch launch(const Convolution& conv, int threads, int splits) const override {
    return variant.launch(conv, threads, splits);
  }
  const Family variant;
};

constexpr int components_of(std::string_view vector) {
  return vector.back() == '4' ? 4 : vector.back() == '2' ? 2 : 1;
}

constexpr DType dtype_named(std::string_view type) {
  return type == "half" ? DType::float16 : DType::float32;
}

// Each makes a Family from a row of its table. The second's starts with the shader's type V.
#define VARIANT(name, platforms, ...) {{#name, Platforms::platforms}, __VA_ARGS__},
#define VECTOR_VARIANT(name, platforms, V, ...) \
  VARIANT(name, platforms, components_of(#V), __VA_ARGS__)

template <typename Family>
Family suited(Family variant, const GpuBackend& backend) {
  variant.on_apple = backend.limits().platform == Platforms::apple;
  variant.cores = int(backend.machine.cores);
  return variant;
}

template <typename Family>
void add_family(GpuBackend& backend, const char* stem, std::initializer_list<Family> variants,
                Form form = Form::images) {
  for (Family variant : variants) {
    variant.form = form;
    backend.add<VariantShader<Family>>(stem, suited(variant, backend),
                                       backend.limits().architecture);
  }
}

inline bool is_plain(const Window& window, int size, int stride) {
  return window.size == size && window.stride == stride && window.dilation == 1;
}

inline bool has_plain_stride(const Filter& filter, int stride) {
  return is_plain(filter.rows, filter.rows.size, stride) &&
         is_plain(filter.columns, filter.columns.size, stride);
}

inline bool fits_vectors(const Convolution& conv, int components) {
  return components == 1 ||
         (conv.filter.group_outputs() == 1 && conv.x_alignment() % components == 0 &&
          conv.y_alignment() % components == 0);
}

// Whether each group's inputs start and end on a multiple of `count` elements.
inline bool inputs_come_in(const Convolution& conv, int count) {
  return conv.filter.group_inputs() % count == 0 && conv.x_alignment() % count == 0;
}

// How many cache lines a SIMD group's load touches for each one that it could fill, when its
// threads' pixels are `apart`.
inline double pixel_spread(const Convolution& conv, int apart) {
  const double pixel_bytes = conv.filter.out_channels * double(size_of(conv.dtype));
  return std::clamp(128 / pixel_bytes, 1.0, double(apart));
}

// What a thread's access costs the cache, when its neighbour's is `apart` bytes away.
inline double line_bytes(double apart) { return std::clamp(apart, 4.0, 128.0); }

// Threadgroups for one thread on each block of each tile of each image.
inline int64_t groups_for_tiles(const Conv& p, int64_t blocks, int threads) {
  const int64_t tiles = int64_t{p.batch} * p.rows.tiles.value * p.columns.tiles.value;
  return ceil_div<int64_t>(tiles * blocks, threads);
}

// Shares each of `parts` groups of `outputs` channels out in blocks of `size`.
inline Blocks blocks_of(int64_t parts, int64_t outputs, int64_t size) {
  return {divisor(parts * ceil_div(outputs, size)), divisor(ceil_div(outputs, size))};
}

}  // namespace mtlconv::gpu
