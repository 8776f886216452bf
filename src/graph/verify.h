// Checks a whole graph: the order and types of its nodes, that every symbol is bound once and
// before it is read, and its inputs, outputs and writes.
#pragma once

#include "graph/graph.h"

namespace fw::graph {

// Throws InvalidInput.
void verify(const Graph& graph);

}  // namespace fw::graph
