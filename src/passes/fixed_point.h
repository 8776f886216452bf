// Converts a matmul's operand to the block fixed point of graph/fixed_point.h, in ordinary nodes.
#pragma once

#include "graph/builder.h"

namespace fw::passes {

struct Encoded {
  graph::Value codes = 0;
  graph::Value steps = 0;
  graph::Value least_spikes = 0;  // of a left operand
};

// Whether the depth makes no whole number of groups.
bool needs_padding(sym::Expr depth);

// Of x[..., lines, depth]. A group gets no form if its range is too wide even without its spikes,
// since some line of the other operand may ignore its large elements. Nor does a group of the right
// operand in which only a few elements count: it picks out single inputs, however coarsely they are
// rounded.
Encoded to_fixed_point(graph::Builder& out, graph::Value x, bool is_right);

}  // namespace fw::passes
