// Prepares horizontal fusion: moves a matmul up to the one before it, if they share an operand, so
// that the two *siblings* can have one launch.
//
//   %q = matmul %x, %a               %q = matmul %x, %a
//   %s = sum %q                =>    %k = matmul %x, %b
//   %k = matmul %x, %b               %s = sum %q
//
// It moves past no other matmul, because its result would then hold memory for too long.
#pragma once

#include "passes/journal.h"

namespace fw::passes {

void gather_siblings(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
