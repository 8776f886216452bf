// What a node needs of its sizes beyond what its type rule can settle: that none is negative, that
// a reshape keeps the number of elements, that a slice stays inside its operand. Kernels rely on
// these to stay inside their buffers.
#pragma once

#include "graph/graph.h"

namespace fw::graph {

sym::Condition obligation(const Graph& graph, const Node& node);

}  // namespace fw::graph
