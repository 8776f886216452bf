// What the elementwise ops do to one element.
#pragma once

#include <span>

#include "graph/op.h"
#include "interp/tensor.h"

namespace fw::interp {

// `dtype` is the result's. Throws InvalidInput if an integer is divided by zero.
Scalar apply(graph::Op op, DType dtype, std::span<const Scalar> operands);

// A float that an integer dtype cannot hold becomes what PyTorch gives on x86.
Scalar cast(Scalar x, DType dtype);

}  // namespace fw::interp
