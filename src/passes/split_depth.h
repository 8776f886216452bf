// Split-K. A matmul with a small result and a long depth, such as a narrow layer's weight gradient,
// would be one task. Its depth is cut into parts, which become a batch, and their products are
// added.
//
//   matmul(a[m, k], b[k, n])   =>   sum(matmul(a[16, m, k / 16], b[16, k / 16, n])) + the rest
#pragma once

#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kSplitDepth = "split_depth";

void split_depth(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
