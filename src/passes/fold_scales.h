// Folds a frozen batch norm's two scales into one, as eager does. The norm is then a subtraction
// and a multiply-add in an epilogue, so the filters stay as they are.
//
//   (x - mean) * (1 / sqrt(v)) * gamma + beta    =>    (x - mean) * (1 / sqrt(v) * gamma) + beta
//
// Other scales stay apart, since their product may overflow where the steps do not.
// Shifts stay where they are: x * s - mean * s loses all the digits that x and mean share.
#pragma once

#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kFoldScales = "fold_scales";

void fold_scales(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
