// Spells out a great many tiny products, such as of points by a rotation, as elementwise work.
// Vectors then run across the points, where a GEMM's would run along three columns.
//
//   matmul(a[m, 2], b[2, 3])   =>   0 + a[:, 0] * b[0, :] + a[:, 1] * b[1, :]
#pragma once

#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kUnrollMatmuls = "unroll_matmuls";

void unroll_matmuls(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
