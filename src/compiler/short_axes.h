// Finds the dynamic sizes that are worth a second version of some kernels.
//
// With `dynamic=True`, even an image's three channels are a symbol. Vectors along such an axis
// would be mostly idle, and no other axis is any good unless the stride is known.
#pragma once

#include "compiler/report.h"
#include "graph/graph.h"

namespace fw::compiler {

// The symbols that are the innermost axis of an input or an output, and in the example are only a
// few elements of some large value; each with that length.
sym::Map<sym::Expr> find_short_axes(const graph::Graph& graph, const Example& example);

}  // namespace fw::compiler
