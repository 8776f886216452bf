// What the rules know about `arange` and the integers that are made from it.
#pragma once

#include "passes/rules.h"

namespace fw::passes {

// Whether the value is an iota, or made from one by views and simple arithmetic.
bool counts_up(const graph::Graph& graph, graph::Value value);

// The outcome of a less or a less_equal of such values, if it is the same for every element.
std::optional<bool> settle_comparison(const graph::Graph& graph, const graph::Node& comparison);

// slice(iota) => iota * step + start
std::optional<graph::Value> count_from_start(const graph::Node& root, Rewriter& out);
// A gather whose indices each count along one axis is a view.
std::optional<graph::Value> read_in_order(const graph::Node& root, Rewriter& out);

}  // namespace fw::passes
