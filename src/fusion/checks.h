// The ops that can fail inside a kernel, and how a mutated input is kept safe from them.
//
// A kernel meets a bad index or a zero divisor midway through its stores. If those go over an
// input, the caller is left with half an update. So such an op gets a Check group, which reads only
// its indices or divisors, and runs first. A KV cache can then still be updated in place.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "fusion/plan.h"

namespace fw::fusion {

// The indices of a gather or a scatter, or an integer divisor. Empty if the node cannot fail.
std::span<const graph::Value> checked_operands(const graph::Graph& graph, const graph::Node& node);

// A step that may fail, and the statement or op at fault. An op fails only until it is checked.
struct Failing {
  size_t step = 0;
  graph::Value node = 0;
};

std::vector<Failing> failing_steps(const graph::Graph& graph, const Plan& plan);

// Those that may fail with the input half updated, or updated where eager would have stopped
// sooner.
std::set<graph::Value> untimely_failures(const Plan& plan, std::span<const Failing> failing,
                                         BufferId input, graph::Value new_value);

}  // namespace fw::fusion
