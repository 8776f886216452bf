// Decides where a row's result must not depend on the number of rows.
//
// That is so in a decoder, whose sequences share a pass with whichever others are running. Its
// matmuls then keep one order of their sums, even where another is faster at some number of rows.
#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace fw::compiler {

bool is_batch_invariant(const graph::Graph& graph, const target::Target& target);

}  // namespace fw::compiler
