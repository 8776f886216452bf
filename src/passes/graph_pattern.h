// Turns a traced graph with one output into a pattern whose variables are its inputs.
#pragma once

#include <vector>

#include "passes/pattern.h"

namespace fw::passes {

struct GraphPattern {
  Pattern root;                    // of the output, without the reshapes that it ends in
  std::vector<Pattern> variables;  // for each input
};

// A pattern in which only ops and dtypes count, and any constant or size will do. Match it with
// Skip::ReshapesAndBroadcasts.
GraphPattern loose_pattern(const graph::Graph& graph);

// A pattern whose matches compute the same elements in the same order. Match it with
// Skip::Reshapes. The graph must outlive it.
GraphPattern exact_pattern(const graph::Graph& graph);

}  // namespace fw::passes
