// What the copies of a layer, and its streams, share.
#pragma once

#include "api/routes.h"

namespace mtlconv::detail {

class LayerState {
 public:
  LayerState(Op op, const ArrayView& weights, const std::optional<ArrayView>& bias, Options options)
      : definition(op, weights, bias, std::move(options)), routes(definition) {}
  const Definition definition;
  Routes routes;

  struct StreamWeights {
    Device device;
    DType dtype;
    int channels;
    std::shared_ptr<const Packed> packed;
  };
  // Those that a stream last packed. Reach it with std::atomic_load and std::atomic_store.
  std::shared_ptr<const StreamWeights> stream_weights;
};

}  // namespace mtlconv::detail
