// Whole networks. A call is one program on the device, with one wait at most.
#pragma once

#include <mtlconv/attributes.h>
#include <mtlconv/tensor.h>

namespace mtlconv {

struct ModelOptions {
  /// By default a Tensor argument's device, else Device().
  std::optional<Device> device;
  /// How weights and values are stored, and the results' type. By default float32, or a saved
  /// model's own.
  std::optional<DType> dtype;
  Precision precision = Precision::standard;
  /// Model::load only: the names of the outputs to keep. By default all.
  std::vector<std::string> outputs;
};

/// How a model runs inputs of some shapes.
struct ModelPlan {
  std::string device;
  std::size_t launches = 0;
  std::size_t arena_bytes = 0;  ///< For all values but the inputs and outputs.
  std::size_t live_bytes = 0;   ///< The most of those that is needed at once.
};

/// A row of a profile.
struct Launch {
  std::string layers, kernel;
  double seconds = 0;
  /// The least time in which the device could do its layer's work, over that layer's time.
  double share = 0;
};

/// One layer on the model's device against the CPU in float32, both on the device's own operands.
struct Comparison {
  std::string layers, kernel;
  double difference = 0;  ///< The largest, as a share of `largest`.
  double largest = 0;     ///< Of the CPU's finite magnitudes.
  bool agrees = true;
  bool overflows_float16 = false;
};

/// Copies of a model share its packed weights and its last 32 compiled shapes.
class MTLCONV_API Model {
 public:
  using Shapes = std::vector<Shape>;  ///< One an input. It may be empty where the model fixes them.
  using Function = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  /// Opens a saved model. Throws std::invalid_argument for anything else, and std::system_error if
  /// the file cannot be read.
  static Model load(const std::string& path, const ModelOptions& options = {});
  static Model load(const void* bytes, std::size_t size, const ModelOptions& options = {});
  static Model load(const std::vector<char>& bytes, const ModelOptions& options = {}) {
    return load(bytes.data(), bytes.size(), options);
  }

  /// A model of what `function` does with layers, ops and other models. It is called once for each
  /// new set of shapes, on tensors that have no values. Whatever else it uses is a constant.
  static Model trace(Function function, const ModelOptions& options = {},
                     std::vector<Port> inputs = {}, std::vector<Port> outputs = {});
  /// Names what the trace that `x` belongs to does from now on, for profiles and errors.
  static void label(const Tensor& x, std::string name);

  /// Queues the work and returns without waiting.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;
  /// The same into `outputs`, which have the results' shapes and type, and may overlap an input.
  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) const;

  /// Host memory in, finished results out. An input may be uint8, with under 2^31 elements.
  std::vector<HostArray> operator()(const std::vector<ArrayView>& inputs) const;
  void run(const std::vector<ArrayView>& inputs,
           const std::vector<MutableArrayView>& outputs) const;

  /// For a model with one input and one output.
  Tensor operator()(const Tensor& x) const;
  HostArray operator()(const ArrayView& x) const;
  /// So that model({x}) gives a list, as model({x, y}) does.
  std::vector<Tensor> operator()(std::initializer_list<Tensor> inputs) const {
    return (*this)(std::vector<Tensor>(inputs));
  }
  std::vector<HostArray> operator()(std::initializer_list<ArrayView> inputs) const {
    return (*this)(std::vector<ArrayView>(inputs));
  }

  /// Those of a traced function that names none are known once it has run.
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  const ModelOptions& options() const;
  DType dtype() const;
  /// Throws what a call would for inputs of these shapes. It touches no device.
  Shapes output_shapes(const Shapes& shapes = {}) const;

  // In these, `device` is by default the model's, else Device().

  /// Compiles, checks the kernels and packs the weights, as the first call otherwise does.
  ModelPlan plan(const Shapes& shapes = {}, const std::optional<Device>& device = {}) const;
  /// Times each layer's kernels on the device, and keeps the fastest as Layer::tune does.
  ModelPlan tune(const Shapes& shapes = {}, const std::optional<Device>& device = {}) const;
  /// Times each launch, on random inputs.
  std::vector<Launch> profile(const Shapes& shapes = {},
                              const std::optional<Device>& device = {}) const;
  /// The inputs and then each layer, in the order in which they run, and on a GPU then each fused
  /// block. With `every_kernel`, a layer has a row for each kernel that could run it.
  std::vector<Comparison> compare(const std::vector<ArrayView>& inputs,
                                  const std::optional<Device>& device = {},
                                  bool every_kernel = false) const;

  /// Writes the graph for these shapes and its weights, for any device. A file at `path` is
  /// replaced only by a whole one. Throws std::system_error if that fails.
  void save(const std::string& path, const Shapes& shapes = {}) const;
  /// The bytes of such a file, for all the shapes that the model now has a graph for.
  std::string serialize() const;

 private:
  friend struct detail::Access;
  explicit Model(std::shared_ptr<detail::ModelState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::ModelState> state_;
};

}  // namespace mtlconv
