// Ops joined by values, with fixed shapes. A value is a run of elements, and each op that reads it
// says in which shape, so a reshape is no node at all.
#pragma once

#include "ops/op.h"

namespace mtlconv::detail {

constexpr std::size_t kMostNodes = 100'000;

using SharedConstants = std::shared_ptr<const Constants>;

// A value, and what makes it. Without an op it is an input of the graph, or a literal, whose
// elements are its one constant.
struct Node {
  std::shared_ptr<const Operation> op;
  Operand result;
  std::vector<int> inputs = {};
  SharedConstants constants = {};
  std::string name = {};

  // The rest is only in a graph for one device. There a node may also have inputs but no op: their
  // ops have already put its value in its place.
  std::vector<SharedConstants> layer_constants = {};  // A Block's, which would be large to join.
  // The node whose memory holds this value, from `offset` elements on, if that is not its own. The
  // ops that write and read it have any slice.
  int home = -1;
  std::int64_t offset = 0;

  Node(const Operation& operation, std::vector<int> sources, std::string label,
       SharedConstants values = {});
  explicit Node(Operand value, SharedConstants elements = {});
  static Node literal(Operand value, std::vector<float> elements);

  Constants all_constants() const;  // A copy of its own, or of its layers' in turn.
  bool is_literal() const { return !op && constants; }
  std::int64_t elements() const { return element_count(result.shape); }
  std::size_t bytes() const { return elements() * size_of(result.dtype); }
  // Null unless its op is one.
  template <typename Op>
  const Op* as() const {
    const Operation* any = op.get();
    return any && typeid(*any) == typeid(Op) ? &any->as<Op>() : nullptr;
  }
};

struct Graph {
  struct Output {
    int node;
    Shape shape;
  };

  // The inputs come first, and every node after those that it reads.
  std::vector<Node> nodes;
  int input_count = 0;
  std::vector<Output> outputs;

  // Refuses a graph that grows past kMostNodes.
  int add(Node node);
  std::vector<Shape> input_shapes() const;
  // Refuses a graph whose ops are not valid, or do not fit their operands and constants.
  void validate() const;
  // Drops what no output needs, and moves each node that was added late to before its first reader.
  void prune();
  // Stores every value as `dtype`.
  void retype(DType dtype);
};

// The same op, on operands of another type.
std::unique_ptr<Operation> retyped(const Operation& op, DType dtype);

}  // namespace mtlconv::detail
