// The walk that the passes share: copy a graph node by node, and let a rule replace some of them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "graph/builder.h"
#include "graph/graph.h"

namespace fw::passes {

// Returns the value that replaces `node`, or nothing to keep it, as the next node of `graph`.
// That is the copy so far, where the node's operands already point. The builder appends to it,
// with the node's location.
using Rule = std::function<std::optional<graph::Value>(
    const graph::Node& node, const graph::Graph& graph, graph::Builder& builder)>;

// Returns the number of nodes replaced. What they leave unused is for drop_unused.
int64_t rewrite(graph::Graph& graph, const Rule& rule);

// Points a graph's inputs, outputs and writes at the values' new positions.
void renumber_boundary(graph::Graph& graph, const std::vector<graph::Value>& positions);

}  // namespace fw::passes
