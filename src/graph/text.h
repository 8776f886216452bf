// The graph IR's text form. What is printed parses back to the same graph.
//
//   symbols [k, 1 <= n <= 64]       # with their bounds; any other is a size, of 0 or more
//   @0 = "aten.mul.Tensor" "model.py":42 "forward" "return x * 0.5"
//   graph(%x: f32[n, 4] strides=[1, n], %acc: f32[4]) sizes=[k] {
//     %half = constant data=[0.5] : f32[1, 1]
//     %0 = broadcast %half : f32[n, 4]
//     %1 = mul %x, %0 : f32[n, 4] @0
//     %2 = sum %1 axes=[0] : f32[4]
//     write %acc, %2
//     return %1 strides=[1, n], %2 sizes=[n + k]
//   }
//
// Attributes have the names of their fields, and are left out at their defaults; strides default
// to contiguous. A condition stands in brackets, `condition=[any(n == 0, 2 <= k)]`, and regions
// follow the attributes as graphs. The printer names each value by its position, as errors do.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace fw::graph {

std::string print(const Graph& graph);

// Gives a verified graph, or throws InvalidInput, naming the line and the column.
Graph parse(std::string_view text);

}  // namespace fw::graph
