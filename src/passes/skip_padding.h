// Runs the layers of a model on the live tokens of a padded batch alone.
//
//   pool(layers(x, mask), mask)   =>   pool(expand(layers(pick(x))), mask)
//
// The walk back (see demand.h) starts at the *readers*: ops for which the program can tell ahead
// which tokens they need, such as a sum weighted by a mask, or a slice. It passes an attention
// whose bias is known ahead too, which then becomes ragged. A token is live if a reader needs it or
// an attention sees it. So a wrong guess at which axes hold the tokens costs only speed.
#pragma once

#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kSkipPadding = "skip_padding";

// With `in_outputs`, the graph's outputs are readers too, and get zeros for the tokens that no
// attention sees.
void skip_padding(graph::Graph& graph, Journal& journal, bool in_outputs);

}  // namespace fw::passes
