// The ops that combine many elements into one. Each fills in `result`, which has its shape.
// Floats are accumulated in double and rounded once, so that the answer can judge a kernel's.
#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "interp/tensor.h"

namespace fw::interp {

void reduce_axes(Tensor& result, const Tensor& x, std::span<const int64_t> axes,
                 graph::Op reduction);
void scan(Tensor& result, const Tensor& x, int64_t axis, graph::Op reduction);
void matmul(Tensor& result, const Tensor& a, const Tensor& b);
// `slidings` holds a step, a dilation and a padding for each spatial axis.
void convolve(Tensor& result, const Tensor& x, const Tensor& w, Index slidings);
// The convolution that Winograd's method approximates, from the plain filters.
void winograd(Tensor& result, const Tensor& x, const Tensor& g);
// The operands are those of graph::Builder::attention.
void attention(Tensor& result, Operands operands, const graph::Attributes& attributes);
void attention_gradient(Tensor& result, Operands operands, bool causal);

}  // namespace fw::interp
