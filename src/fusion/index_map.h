// Views as maps between the indices of their result and of their operand.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fw::fusion {

// One expression for each axis of a value.
using Index = std::vector<sym::Expr>;

// The element of its operand that a view shows at `index`.
Index operand_index(const graph::Graph& graph, const graph::Node& view, const Index& index);

// The index of the same element, in row-major order, in another shape.
Index reshape_index(const Index& index, const graph::Shape& from, const graph::Shape& to);

// Strides without gaps. `order` lists the axes from the outermost in memory.
graph::Strides dense_strides(const graph::Shape& shape, const std::vector<size_t>& order);

// The offset of an index, in elements.
sym::Expr offset_of(const Index& index, const graph::Strides& strides);

}  // namespace fw::fusion
