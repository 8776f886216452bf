// The axes along which a value is sure not to change, as after a broadcast.
#pragma once

#include <bitset>
#include <vector>

#include "passes/rows.h"

namespace fw::passes {

using Axes = std::bitset<64>;

// The invariant axes of each value. Axes of size 1 are among them.
std::vector<Axes> invariant_axes(const graph::Graph& graph);

// The axes along which all the indices of a gather are invariant.
Axes invariant_indices(const graph::Node& gather, const std::vector<Axes>& invariant);

Axes apart_from(Axes axes, const GridMap& map);

// The subset of `axes` that is sure not to be empty.
Axes occupied(Axes axes, const graph::Shape& shape);

// The shape, or a slice of the value, with at most one element along each of `axes`.
graph::Shape shrunk(graph::Shape shape, Axes axes);
graph::Value shrink(Rewriter& out, graph::Value value, Axes axes);

}  // namespace fw::passes
