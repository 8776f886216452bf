// The ops that combine many elements into one. Each fills in `result`, which has its shape.
// Floats are accumulated in double and rounded once, so that the answer can judge a kernel's.
#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "interp/tensor.h"

namespace fw::interp {

// Folds `x` along `axes` with Add, Mul, Max or Min.
void reduce(Tensor& result, const Tensor& x, std::span<const int64_t> axes, graph::Op combine);
void matmul(Tensor& result, const Tensor& a, const Tensor& b);
// The operands are those of graph::Builder::attention.
void attention(Tensor& result, Operands operands, const graph::Attributes& attributes);

}  // namespace fw::interp
