// Computes each value once. Inputs and calls are never the same as another. When two binds merge,
// the first one's symbol takes the place of the second's.
//
//   %1 = exp %x : f32[n]                %1 = exp %x : f32[n]
//   %2 = exp %x : f32[n]          =>    %2 = add %1, %1 : f32[n]
//   %3 = add %1, %2 : f32[n]
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace fw::passes {

int64_t merge_duplicates(graph::Graph& graph);

}  // namespace fw::passes
