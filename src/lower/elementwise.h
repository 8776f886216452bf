// The graph's elementwise ops and reductions, on values in registers.
#pragma once

#include "graph/op.h"
#include "kernel/builder.h"

namespace fw::lower {

// Any elementwise op but the casts. An integer divisor of 0 gives any value, and does not trap.
kernel::Value elementwise(graph::Op op, const kernel::Values& x);

// A reduction is its identity, and an elementwise op that takes in one more element.
kernel::Value identity(kernel::Builder& kb, graph::Op reduction, DType dtype);
kernel::Value combine(graph::Op reduction, kernel::Value total, kernel::Value x);

}  // namespace fw::lower
