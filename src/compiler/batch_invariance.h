// Decides how much a graph's matmuls give up so that a row's result does not depend on the others.
//
// Only a decoder gives up anything, since its sequences share a pass with whichever others are
// running. Another order of the sums changes last bits. That is harmless until activations are
// rounded to 8 bits, where a last bit changes a code and then, at times, a token.
#pragma once

#include "graph/graph.h"
#include "lower/cpu/schedule.h"

namespace fw::compiler {

lower::cpu::BatchInvariance batch_invariance(const graph::Graph& graph);

}  // namespace fw::compiler
