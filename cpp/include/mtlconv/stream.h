// A 1-D layer on a signal that arrives in chunks.
#pragma once

#include <mtlconv/tensor.h>

namespace mtlconv {

/// Made by Layer::stream(). Joined along their length, its results are the layer's on the whole
/// signal. A signal's first chunk fixes the batch, the type and the device, where the history
/// stays. A chunk that is refused leaves the stream as it was. Copies of a stream are the same
/// stream.
class MTLCONV_API Stream {
 public:
  /// Takes a chunk of any length, shaped as the layer's input, and gives every output that is now
  /// certain, which may be none. It queues the work and returns without waiting.
  Tensor operator()(const Tensor& chunk);
  /// The same into `out`, which has the result's shape and type and may overlap the chunk.
  void run(const Tensor& chunk, Tensor& out);
  /// Host memory in, a finished result out.
  HostArray operator()(const ArrayView& chunk);

  /// What this chunk would give now. Throws what the call would.
  Shape output_shape(const Shape& chunk) const;
  DType output_dtype(DType chunk) const;

  /// Gives the remaining outputs, with the last chunk's rank, and starts afresh.
  Tensor flush();
  /// Starts afresh without them.
  void reset();

 private:
  friend class Layer;
  explicit Stream(std::shared_ptr<detail::StreamState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::StreamState> state_;
};

}  // namespace mtlconv
