// The walk that the passes share: copy a graph node by node, and replace some of them on the way.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/builder.h"
#include "graph/graph.h"

namespace fw::passes {

// As a Builder, it appends to the copy so far, with the location of the node in hand.
class Rewriter : public graph::Builder {
 public:
  // Gets a node of the source, with its operands already pointing into the copy. Returns the value
  // that replaces it, or nothing to keep it.
  using Visitor = std::function<std::optional<graph::Value>(graph::Value, const graph::Node&)>;

  // The copy takes the graph's place.
  explicit Rewriter(graph::Graph& graph);
  // What the replacements leave unused is for drop_unused.
  void run(const Visitor& visit = nullptr);

  [[nodiscard]] const graph::Graph& source() const { return source_; }
  [[nodiscard]] const graph::Graph& graph() const { return *copy_; }
  // The reference lasts until the next node is added.
  const graph::Node& operator[](graph::Value value) const { return (*copy_)[value]; }
  [[nodiscard]] graph::Value copy_of(graph::Value original) const { return positions_[original]; }
  // Whether the nodes of the source that a value stands for have more than one use.
  [[nodiscard]] bool is_shared(graph::Value value) const;

  // For whoever replaces a node that binds a symbol: later nodes get `value` in its place. The
  // symbol's bounds become a check.
  void rebind(sym::Expr symbol, sym::Expr value);

 private:
  graph::Graph source_;
  graph::Graph* copy_;
  std::vector<graph::Value> positions_;
  std::vector<int> uses_;  // in the copy
  sym::Map<sym::Expr> rebound_;
};

// Keeps the nodes in `order`, which lists each after its operands, and drops the others.
void reorder(graph::Graph& graph, const std::vector<graph::Value>& order);

}  // namespace fw::passes
