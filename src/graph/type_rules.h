// What each op asks of its operands, and the type that it gives. The errors are InvalidInput:
//
//   matmul: %1 is f32[512, 768], expected 768 rows to match the columns of %0: f32[seq, 768]
//     at model.py:42, in forward: return h @ self.w_out
#pragma once

#include "graph/graph.h"

namespace fw::graph {

// Whether the op takes operands of this dtype.
bool accepts(Op op, DType dtype);

// The type of `node`, whose operands are in `graph`. What they leave open, such as a cast's dtype
// or a reshape's shape, is read from node.type.
Type infer_type(const Graph& graph, const Node& node);

// Throws unless node.type is the inferred type.
void check_type(const Graph& graph, const Node& node);

}  // namespace fw::graph
