// The walk that the passes share: copy a graph node by node, and let a rule replace some of them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "graph/builder.h"
#include "graph/graph.h"

namespace fw::passes {

// Appends to the copy so far, with the location of the node in hand.
class Rewriter : public graph::Builder {
 public:
  explicit Rewriter(graph::Graph& copy) : Builder(copy), copy_(&copy) {}

  [[nodiscard]] const graph::Graph& graph() const { return *copy_; }
  const graph::Node& operator[](graph::Value value) const { return (*copy_)[value]; }
  // Where the node in hand will stand if it is kept.
  [[nodiscard]] graph::Value next() const { return copy_->nodes.size(); }

  // For a rule that replaces a node which binds a symbol: later nodes get `value` in its place.
  // The symbol's bounds become a check.
  void rebind(sym::Expr symbol, sym::Expr value);
  [[nodiscard]] const sym::Map<sym::Expr>& rebound() const { return rebound_; }

 private:
  graph::Graph* copy_;
  sym::Map<sym::Expr> rebound_;
};

// Replaces a statement that nothing refers to.
inline constexpr graph::Value kNothing = SIZE_MAX;

// Returns the value that replaces the node, or nothing to keep it. The node's operands already
// point into the copy.
using Rule = std::function<std::optional<graph::Value>(const graph::Node& node, Rewriter& out)>;

// Returns the number of nodes replaced. What they leave unused is for drop_unused.
int64_t rewrite(graph::Graph& graph, const Rule& rule);

// Keeps the nodes in `order`, which lists each after its operands, and drops the others.
void reorder(graph::Graph& graph, const std::vector<graph::Value>& order);

}  // namespace fw::passes
