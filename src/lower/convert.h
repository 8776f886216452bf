// Between dtypes, and between a value in memory and the same value in a register.
//
// In a register a bool is a mask and a 16-bit float is a float32; in memory they are integers. An
// 8-bit float is the same byte in both.
#pragma once

#include "kernel/value.h"

namespace fw::lower {

// Drops the low `bits` bits, rounding to nearest, ties to even.
kernel::Value round_off(kernel::Value x, int bits);

DType storage_type(DType dtype);
kernel::Value from_storage(kernel::Value stored, DType dtype);
kernel::Value to_storage(kernel::Value x, DType dtype);

// The graph's cast and bitcast.
kernel::Value cast(kernel::Value x, DType to);
kernel::Value reinterpret(kernel::Value x, DType from, DType to);

}  // namespace fw::lower
