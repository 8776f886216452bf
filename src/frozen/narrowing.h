// Finds the float32 weights that 16 bits hold exactly, such as those of a bfloat16 checkpoint that
// was loaded as float32. Passes may then store them in half the memory.
#pragma once

#include "base/dtype.h"
#include "runtime/host.h"

namespace fw::frozen {

// BF16 or F16 if that keeps the bits of every element, and otherwise the weight's own dtype.
// Vectors are too small to be worth narrowing.
DType narrowest_dtype(const runtime::Tensor& weight);

}  // namespace fw::frozen
