// The .mtlconv format, which docs/models.md describes.
#pragma once

#include <string_view>

#include "graph/graph.h"

namespace mtlconv::detail {

struct Saved {
  DType dtype = DType::float32;
  Precision precision = Precision::standard;
  std::vector<Port> inputs, outputs;  // Without their shapes, which are the graphs'.
  std::vector<Graph> graphs;
};

std::string serialize(const Saved& model);

// Whether a saved model could start so.
bool may_be_saved(std::string_view start);

// Refuses anything but a whole file of valid graphs, in the name of `op`.
Saved deserialize(const char* op, std::string_view bytes);

}  // namespace mtlconv::detail
