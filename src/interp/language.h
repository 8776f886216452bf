// The primitives of quantized language models. Each fills in `result`, which has its shape.
#pragma once

#include <cstdint>

#include "interp/tensor.h"

namespace fw::interp {

// In float32, with the butterflies in a kernel's order.
void hadamard(Tensor& result, const Tensor& x, int64_t block);
// See graph/packed_codes.h. The rows are quantized in float32, exactly as a kernel does it.
void packed_matmul(Tensor& result, Operands operands, bool rotates);
// See graph/paged_attention.h.
void paged_attention(Tensor& result, Operands operands, int64_t window);

}  // namespace fw::interp
