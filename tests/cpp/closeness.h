// Whether a kernel's answer is close enough to the interpreter's.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>

#include "graph/graph.h"
#include "interp/tensor.h"

namespace fw::test {

// Integers, infinities and NaN must always be exact, though any NaN stands for any other.
struct Tolerance {
  // If set, this bounds the error of each element, and zeros must have the right sign.
  std::optional<int64_t> ulps;
  // Otherwise the bound is this fraction of the largest element, since sums cancel.
  double fraction = 0;
};

// The fraction that suits the narrowest float in the graph.
double fraction_for(const graph::Graph& graph);

testing::AssertionResult is_close(const interp::Tensor& actual, const interp::Tensor& expected,
                                  Tolerance tolerance);

}  // namespace fw::test
