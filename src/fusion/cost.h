// What it costs to compute one element, in rough vector instructions.
#pragma once

#include "graph/graph.h"

namespace fw::fusion {

inline constexpr int kLoadCost = 1;
// Up to here, computing a value again is no slower than storing and loading it.
inline constexpr int kCheap = 8;
// Sums of costs stop here: they count a shared operand once for each path to it.
inline constexpr int kHighestCost = 1000;

inline int cost_of(graph::Op op) {
  using enum graph::Op;
  if (op == Div || op == Rem || op == Sqrt) return 4;
  if (op == Gather) return kCheap + 1;  // its checks should stay out of other kernels' inner loops
  if (op == Concat) return 2;
  if (kind(op) == graph::OpKind::Math || op == Hadamard) return 16;
  return kind(op) == graph::OpKind::Elementwise ? 1 : 0;
}

struct Group;

// The operations in a whole group: a contraction's multiplications and additions, or else one for
// each op at each point.
sym::Expr operations_of(const graph::Graph& graph, const Group& group);

}  // namespace fw::fusion
