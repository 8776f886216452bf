// Folds zeros that are concatenated around a convolution's input into its own padding. Models that
// come from TensorFlow pad like that, and so do causal convolutions.
//
//   %p = concat %zeros, %x axes=[3]
//   %y = convolve %p, %w sizes=[1, 1, 0]    =>    %y = convolve %x, %w sizes=[1, 1, 2]
//
// Zeros after the input need no record, since a convolution's extents say how far its windows go.
#pragma once

#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kFoldPadding = "fold_padding";

void fold_padding(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
