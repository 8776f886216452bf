// What the rules ask about casts.
#pragma once

#include "passes/rules.h"

namespace fw::passes {

// Whether a value is sure to have no more precision than its dtype. A computed 16-bit float may
// still have that of a float32, so a cast to its own dtype does change it.
bool is_rounded(const graph::Graph& graph, graph::Value value);

// For a cast of a cast: whether the inner one keeps all that the outer one looks at.
bool may_skip_inner_cast(const Match& match);

}  // namespace fw::passes
