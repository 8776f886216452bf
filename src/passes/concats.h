// The rules for concatenations, which padding and stacking are too.
#pragma once

#include "passes/rules.h"

namespace fw::passes {

// Drops the pieces that are empty. If one piece is left, it is the result.
std::optional<graph::Value> drop_empty_pieces(const graph::Node& root, Rewriter& out);
// Takes in the pieces of each concatenation along the same axis that has no other use.
std::optional<graph::Value> flatten_pieces(const graph::Node& root, Rewriter& out);
std::optional<graph::Value> join_adjacent_slices(const graph::Node& root, Rewriter& out);

// A slice that leaves out whole pieces reads the others directly. One rule is for pieces that are
// constant, and one for the rest.
std::optional<graph::Value> slice_off_padding(const graph::Node& root, Rewriter& out);
std::optional<graph::Value> slice_pieces(const graph::Node& root, Rewriter& out);

// sum(stack(a, b, c), 0) => 0 + a + b + c
std::optional<graph::Value> add_pieces(const graph::Node& root, Rewriter& out);

}  // namespace fw::passes
