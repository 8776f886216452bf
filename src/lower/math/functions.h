// The math primitives as vector code, for float32 and float64. docs/guarantees.md has their errors.
//
// They are spelled out in kernel IR, and not taken from a library such as SLEEF, because a kernel
// imports no symbols and must inline them at any width, for any target.
#pragma once

#include "graph/op.h"
#include "kernel/value.h"

namespace fw::lower {

// An op of the kind Math, or Rem of floats.
kernel::Value math_function(graph::Op op, const kernel::Values& operands);

}  // namespace fw::lower
