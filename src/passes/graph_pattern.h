// The pattern that a graph's one output makes of its inputs.
#pragma once

#include <vector>

#include "passes/pattern.h"

namespace fw::passes {

struct GraphPattern {
  Pattern root;                    // of the output, without the reshapes that it ends in
  std::vector<Pattern> variables;  // for each input
};

// Only ops and dtypes count, and any constant or size will do. For Skip::ReshapesAndBroadcasts.
GraphPattern loose_pattern(const graph::Graph& graph);

// What it matches has the same elements in the same order. For Skip::Reshapes. The graph must
// outlive it.
GraphPattern exact_pattern(const graph::Graph& graph);

}  // namespace fw::passes
