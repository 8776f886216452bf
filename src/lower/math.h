// Math functions of float32 and float64 values. The common ones are inline and vectorized; the
// rest go lane by lane through the device's library, on a CPU in float64.
#pragma once

#include "graph/op.h"
#include "kernel/value.h"

namespace fw::lower {

kernel::Value exp(kernel::Value x);

// Any op of kind Math, or Rem.
kernel::Value math_function(graph::Op op, const kernel::Values& operands);

}  // namespace fw::lower
