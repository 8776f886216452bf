// The graph IR's text form. What is printed parses back to the same graph.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace fw::graph {

std::string print(const Graph& graph);

// Throws InvalidInput, naming the line and the column.
Graph parse(std::string_view text);

}  // namespace fw::graph
