// The instructions for narrow numbers that only some CPUs have: dot products such as VNNI's, and
// VBMI's table look-up. On an emulated target they are spelled out, with the same results.
#pragma once

#include <vector>

#include "kernel/builder.h"

namespace fw::kernel {

// `sums` plus the dot products of the narrow numbers in each 32-bit lane of `a` and `b`. `op` is
// one of the Dot ops. DotFloats takes subnormal numbers for zeros, in its operands and its sums.
Value dot(Op op, Value a, Value b, Value sums);

// The 32-bit totals of DotHalves' sums. Its caller makes sure that those stay within 16 bits.
Value add_halves(Value sums);

// The same vector, which fills one register. Pinned values are computed in the order of their pins.
// Without that, LLVM takes an unrolled tile of integer sums one sum at a time, and spills the rest.
Value pinned(Value x);

// One term of such a dot product, in plain instructions: `sums` plus the product of number `i` of
// each lane. The lanes hold BF16, I16, I8 or U8.
Value add_term(Value a, DType a_holds, Value b, DType b_holds, int i, Value sums);
// Subnormal float32 numbers become zeros of their sign.
Value flushed(Value x);

// For each of 64 bytes, the entry of a table of 128 that its low 7 bits name.
Value look_up_bytes(Value indices, std::vector<int> table);

}  // namespace fw::kernel
