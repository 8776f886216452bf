// Blocks of float32 as words of two bfloat16, for a CPU whose dot product of those is faster than
// float32. That instruction takes subnormal numbers for zeros.
#pragma once

#include "lower/cpu/job.h"
#include "lower/cpu/microkernel.h"

namespace fw::lower::cpu {

// Whether the CPU has the instruction, and the anchor's dtype or its precision allows it.
bool may_multiply_pairs(const Job& job);

// Both are rounded. The words are typed as float32.
Value paired(Value low, Value high);

// The same product, on operands that are words.
Product in_pairs(Product product);

// Both fill `words` from a corner of `floats`, which may be the same block. A last row or column
// without a partner is paired with zeros.
void pair_rows(Emitter& kb, const Block& floats, Expr rows, Expr columns, const Block& words,
               int width);
void pair_columns(Emitter& kb, const Block& floats, Expr rows, Expr columns, const Block& words,
                  int width);

}  // namespace fw::lower::cpu
