// The graph passes, in order, and the loop that runs them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace fw::passes {

// The names that `disable` accepts.
std::vector<std::string> names();

// Runs every pass that is not disabled, and verifies the graph before the first and after each
// that changed it. Returns how many rewrites each pass made, leaving out those that made none.
std::map<std::string, int64_t> run_pipeline(graph::Graph& graph,
                                            const std::vector<std::string>& disable);

}  // namespace fw::passes
