// Checks at run time what kernels rely on and nothing has proved: see graph/obligations.h. PyTorch
// works out shapes for sizes of 2 or more, and an exported graph is called with smaller ones too.
//
//                                            %1 = check assumption condition=[2 <= n] : opaque
//   %1 = slice %x sizes=[0] ... : f32[2]  => %2 = slice %x sizes=[0] ... : f32[2]
#pragma once

#include "passes/journal.h"

namespace fw::passes {

void add_checks(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
