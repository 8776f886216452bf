// Computes, with the interpreter, what does not depend on the inputs.
//
//   %0 = constant data=[4] : f32[1]          %0 = constant data=[2] : f32[]
//   %1 = broadcast %0 : f32[n]         =>    %1 = reshape %0 : f32[1]
//   %2 = sqrt %1 : f32[n]                    %2 = broadcast %1 : f32[n]
//
// A value whose elements are all the same becomes such a splat, at any size. Any other must be
// small. Views and iotas cost nothing and stay, as does a node that would fail when it runs.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace fw::passes {

int64_t fold_constants(graph::Graph& graph);

}  // namespace fw::passes
