// Between dtypes, and between a value in memory and the same value in a register.
//
// In a register a bool is a mask and a 16-bit float is a float32; in memory they are integers.
#pragma once

#include "kernel/value.h"

namespace fw::lower {

DType storage_type(DType dtype);
kernel::Value from_storage(kernel::Value stored, DType dtype);
kernel::Value to_storage(kernel::Value x, DType dtype);

// The graph's cast and bitcast.
kernel::Value cast(kernel::Value x, DType to);
kernel::Value reinterpret(kernel::Value x, DType from, DType to);

}  // namespace fw::lower
