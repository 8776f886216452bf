// Converts a matmul's operand to the block fixed point of graph/fixed_point.h, in ordinary nodes.
#pragma once

#include "graph/builder.h"

namespace fw::passes {

struct FixedPoint {
  graph::Value codes = 0;
  graph::Value steps = 0;
};

// Whether the depth makes no whole number of groups.
bool needs_padding(sym::Expr depth);

// Of x[..., lines, depth]. With `must_be_dense`, a group in which only a few elements count gets no
// form: such a column picks out single inputs, and would show how coarsely small ones are rounded.
FixedPoint to_fixed_point(graph::Builder& out, graph::Value x, bool must_be_dense);

}  // namespace fw::passes
