// Concatenations that never reach memory.
//
// Usually the groups that compute the pieces store them side by side. But where the pieces come
// from memory and the result only feeds elementwise work, as with the padding of a stencil or the
// halves of a rotary embedding, that would be a pass of its own. Such a concatenation is
// *piecewise*: it floats, and a map reads whichever piece it is in. Only a map can do that.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace fw::fusion {

// For each value, whether it is a concatenation whose users would gain from that.
std::vector<bool> find_piecewise(const graph::Graph& graph);

}  // namespace fw::fusion
