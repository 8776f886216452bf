// The ops that move elements. Each fills in `result`, which has its shape.
// What a graph could not prove of its sizes and indices is checked here, and throws InvalidInput.
#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "interp/tensor.h"

namespace fw::interp {

void reshape(Tensor& result, const Tensor& x);
void broadcast(Tensor& result, const Tensor& x);
void permute(Tensor& result, const Tensor& x, std::span<const int64_t> axes);
void slice(Tensor& result, const Tensor& x, Index starts, std::span<const int64_t> steps);
void windows(Tensor& result, const Tensor& x, int64_t axis, int64_t step, int64_t dilation);
void concat(Tensor& result, Operands pieces, int64_t axis);
void gather(Tensor& result, const Tensor& table, Operands indices,
            const graph::Attributes& attributes);
void scatter(Tensor& result, const Tensor& table, const Tensor& updates, Operands indices,
             const graph::Attributes& attributes);

}  // namespace fw::interp
