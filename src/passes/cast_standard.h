// Removes casts that change nothing.
//
//   %1 = cast %x : f32[n]      (%x is f32)
//   return %1                                 =>    return %x
//
// A cast from a 16-bit float to itself does change a computed value, which may still have float32
// precision: it rounds. That one stays.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace fw::passes {

int64_t cast_standard(graph::Graph& graph);

}  // namespace fw::passes
