// Puts a user's replacement into a graph.
#pragma once

#include <vector>

#include "passes/rewriter.h"

namespace fw::passes {

// The *tail* of a match: the longest chain of elementwise ops on `core` and on scalars that ends in
// one value of core's dtype, with no intermediate used elsewhere. `users` lists each value's
// readers.
std::vector<graph::Value> find_tail(const graph::Graph& graph, const std::vector<int>& uses,
                                    const std::vector<std::vector<graph::Value>>& users,
                                    graph::Value core);

bool has_tail(const graph::Graph& replacement);

// Appends the replacement's nodes, and returns its output. `inputs` are values of the copy, and
// `core` and `tail` of the source.
graph::Value splice(const graph::Graph& replacement, const std::vector<graph::Value>& inputs,
                    graph::Value core, const std::vector<graph::Value>& tail, Rewriter& out);

}  // namespace fw::passes
