// Full range on instructions that flush subnormal numbers to zero, as AMX and AVX512-BF16 do.
//
// Each operand is multiplied by a power of two as it is packed, so that no value, and no product
// that counts, is subnormal. The sums are divided by the same afterwards. A sum that overflowed
// meanwhile, like one that met an infinity, is not finite, and is computed again in float32.
#pragma once

#include "lower/cpu/block.h"
#include "lower/cpu/contraction.h"

namespace fw::lower::cpu {

// It lifts float32's least bit to the least normal number.
inline constexpr double kSubnormalLift = 0x1p23;

// Divides a block of the matmul's sums by `scale`, and repairs those that are not finite.
void unscale(Emitter& kb, const Contraction& matmul, double scale, const Point& point,
             const Span& rows, const Span& columns, const Block& sums);

}  // namespace fw::lower::cpu
