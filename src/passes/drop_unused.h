// Dead code elimination: removes the nodes that no output, write, call or check needs. Inputs stay,
// and so does a bind whose symbol has bounds, which are a check too.
//
//   %1 = exp %x : f32[n]
//   %2 = neg %x : f32[n]      =>    %1 = neg %x : f32[n]
//   return %2                       return %1
#pragma once

#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kDropUnused = "drop_unused";

void drop_unused(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
