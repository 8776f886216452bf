// What grouping needs to know ahead about the operands of matmuls and reductions. Private to this
// folder.
#pragma once

#include <set>
#include <vector>

#include "graph/graph.h"

namespace fw::fusion {

// The casts under each matmul of two 8-bit operands. They belong in its prologue, not in their
// producers' epilogues.
std::vector<bool> find_widenings(const graph::Graph& graph);

// The products and magnitudes that only a reduction reads, of values that have other readers. Their
// producer's epilogue would store them beside those values, so they belong in the reduction's
// prologue.
std::vector<bool> find_terms(const graph::Graph& graph);

// The values of the same shape that it is computed from elementwise, a few steps back.
void collect_sources(const graph::Graph& graph, graph::Value value, std::set<graph::Value>& found,
                     int depth = 3);

}  // namespace fw::fusion
