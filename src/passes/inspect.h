// Questions that rules ask of the values in a graph.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "graph/builder.h"
#include "graph/graph.h"
#include "graph/scalar.h"

namespace fw::passes {

graph::Value under_views(const graph::Graph& graph, graph::Value value);
// A reshape keeps the elements in their order.
graph::Value under_reshapes(const graph::Graph& graph, graph::Value value);

// Whether all of a value's elements are the same one; and that element, if it is a constant.
bool is_uniform(const graph::Graph& graph, graph::Value value);
std::optional<graph::Scalar> splat_of(const graph::Graph& graph, graph::Value value);

// Broadcasts a value of one element to a shape.
graph::Value spread(graph::Builder& builder, graph::Value element, const graph::Shape& shape);
graph::Value splat(graph::Builder& builder, graph::Scalar element, const graph::Shape& shape);

// Neighbouring axes that an op treats alike, taken as one. Axes of size 1 are left out.
struct Run {
  sym::Expr size;
  bool is_affected = false;  // broadcast, or reduced

  bool operator==(const Run&) const = default;
};
std::vector<Run> runs_of(const graph::Graph& graph, const graph::Node& broadcast_or_reduction);

// The nodes from `root` down to the `boundary`, but for views of a constant or of a boundary value.
// Null if any of them but the root has a use elsewhere.
std::optional<std::set<graph::Value>> private_nodes(const graph::Graph& graph,
                                                    const std::vector<int>& uses, graph::Value root,
                                                    const std::vector<graph::Value>& boundary);

}  // namespace fw::passes
