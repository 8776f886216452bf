// How to compute some rows of a value without the others.
//
// A *selection* lists rows by their coordinates in a grid, such as the live tokens among
// [batch, length]. A value that has that grid among its axes has a *compact* form, which holds only
// those rows: its first axis counts them, and the grid is divided out of the others.
//
//   f32[batch, length, 768]   =>   f32[n, 1, 1, 768]
//   f32[batch * 12, length, 64]   =>   f32[n, 12, 1, 64]
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "passes/rewriter.h"

namespace fw::passes {

// One of a row's coordinates, as part of a position along an axis: position / step % extent.
struct Digit {
  int64_t axis = 0;
  sym::Expr step = 1;
  sym::Expr extent;

  bool operator==(const Digit&) const = default;
};

// Where the selection's grid lies among a value's axes: a digit for each coordinate.
using GridMap = std::vector<Digit>;

// Rows that are evenly spaced in a grid of one axis.
struct Range {
  sym::Expr start;
  int64_t step = 1;

  bool operator==(const Range&) const = default;
};

struct Selection {
  sym::Expr count;
  std::optional<Range> range;
  // Without a range, this gives each coordinate, as i64[count] in the rewritten graph.
  std::function<graph::Value(size_t digit)> coordinate;
  // The attributes and source line of the gathers that pick the rows, for a coordinate out of
  // range.
  graph::Attributes lookup;
  Location location;
};

// The digit that advances every `stride` elements, if it lies within one axis.
std::optional<Digit> find_digit(const graph::Shape& shape, sym::Expr stride, sym::Expr extent);

// The shape with the grid divided out.
graph::Shape without(graph::Shape shape, const GridMap& map);

// The same elements, with the digits as the first axes and then those of `without`.
graph::Value digits_first(Rewriter& out, graph::Value whole, const GridMap& map);
// The inverse of `digits_first`.
graph::Value digits_back(Rewriter& out, graph::Value value, const GridMap& map,
                         const graph::Shape& shape);

// Gathers a value's compact form from the whole value.
graph::Value pick(Rewriter& out, graph::Value whole, const Selection& selection,
                  const GridMap& map);

// For each operand, where the grid lies in it, or null if the operand is needed whole.
using OperandGrids = std::vector<std::optional<GridMap>>;

// Maps the grid from a node's result to its operands. Null if the op mixes rows, or could fail in
// one that is left out.
std::optional<OperandGrids> operand_grids(const graph::Graph& graph, const graph::Node& node,
                                          const Selection& selection, const GridMap& map);

// The compact form of a node for which `operand_grids` has an answer. Its operands are compact or
// whole, as that says.
graph::Value compute_rows(Rewriter& out, graph::Node node, const Selection& selection,
                          const GridMap& map);

// Merges a compact value's first axis into what is left of `axis`, and splits it off again.
graph::Value fold_rows(Rewriter& out, graph::Value compact, int64_t axis);
graph::Value unfold_rows(Rewriter& out, graph::Value folded, int64_t axis,
                         const graph::Shape& compact);

}  // namespace fw::passes
