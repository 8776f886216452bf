// Removes views that change nothing, and joins two reshapes, broadcasts or permutes into one.
//
//   %1 = permute %x axes=[1, 0] : f32[4, n]
//   %2 = permute %1 axes=[1, 0] : f32[n, 4]
//   %3 = reshape %2 : f32[4*n]                 =>    %1 = reshape %x : f32[n, 2, 2]
//   %4 = reshape %3 : f32[n, 2, 2]
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace fw::passes {

int64_t fold_view(graph::Graph& graph);

}  // namespace fw::passes
