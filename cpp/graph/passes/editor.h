// What passes share. A rewrite replaces the last node of a pattern with one that gives the same
// value, so it can never change what another reader or an output sees. The rest is left to prune().
#pragma once

#include <optional>

#include "graph/passes/passes.h"
#include "ops/elementwise.h"

namespace mtlconv::detail {

// An elementwise node of a single step, as something done to the whole of a value x.
struct Link {
  int node, x;
  Opcode code;
  float number;
  int other;  // The node that it reads as well, or -1.
  Shape shape, other_shape;

  bool is(Opcode wanted) const { return code == wanted && other < 0; }
  bool takes_whole(Opcode wanted) const {
    return code == wanted && other >= 0 && other_shape == shape;
  }
};

// x * scale + shift.
struct Affine {
  double scale = 1, shift = 0;

  // Nothing unless `code` with the operand `b` is one.
  static std::optional<Affine> of(Opcode code, double b);
  Affine then(const Affine& next) const {
    return {scale * next.scale, shift * next.scale + next.shift};
  }
};

class Editor {
 public:
  explicit Editor(Graph& graph);

  const Node& operator[](int id) const { return graph_.nodes[id]; }
  int size() const { return int(graph_.nodes.size()); }
  bool is_read(int id) const { return readers_[id].count > 0; }
  // -1 if it has several, or is an output.
  int only_reader(int id) const { return readers_[id].count == 1 ? int(readers_[id].sum) : -1; }

  // Node `id` as a link from `x`, or by default from the operand that suits best.
  std::optional<Link> link(int id, int x = -1) const;
  // The link that alone reads `x`.
  std::optional<Link> link_after(int x) const;
  // The link that makes `id`, if that has one reader.
  std::optional<Link> link_before(int id) const;
  // The other operand of a link for each of x's channels, if it is constant and repeats with them.
  std::optional<std::vector<float>> per_channel(const Link& link, std::int64_t channels) const;

  int add(Node node);
  void replace(int id, Node node);
  std::string joint_name(int first, int second) const;

 private:
  void count(int reader, int change);

  Graph& graph_;
  struct Readers {
    int count = 0;
    std::int64_t sum = 0;  // Of their numbers, which is all that one reader needs.
  };
  std::vector<Readers> readers_;
};

// For a node that does the work of two.
std::string joint_name(const std::string& first, const std::string& second);

// A node that does one step, with a number, to the whole of `x`.
Node one_step(const Node& like, int x, Opcode code, float number = 0);

}  // namespace mtlconv::detail
