// Propagates shapes through a graph without any data: the interpreter's twin.
#pragma once

#include <vector>

#include "interp/walk.h"

namespace fw::interp {

using Assignment = sym::Map<sym::Expr>;

// Given types may be symbolic. An unbacked symbol stays as it is, unless a type that is put in the
// place of a node's shows its value. A shape that cannot be right throws InvalidInput.
class ShapePropagator final : public Walk<graph::Type> {
 public:
  // `symbols` holds those that the inputs' shapes do not show.
  ShapePropagator(const graph::Graph& graph, std::vector<graph::Type> inputs, Assignment symbols);

  [[nodiscard]] const Assignment& symbols() const { return symbols_; }

 private:
  graph::Type compute(graph::Value value) override;
  void admit(graph::Value value, const graph::Type& given) override;

  Assignment symbols_;
  graph::Graph specialized_;  // each node as it was last worked out
};

// Adds to `symbols` those of `pattern` that `shape` shows and that have no value yet.
void read_symbols(const graph::Shape& pattern, const graph::Shape& shape, Assignment& symbols);

}  // namespace fw::interp
