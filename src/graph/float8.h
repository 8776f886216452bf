// What the 8-bit floats mean, as plainly as it can be said. Kernels have their own, fast
// conversions.
//
//   e4m3   bias 7, up to 448, no infinity. Ties go to even, and an overflow gives NaN.
//   e5m2   the high byte of a float16. Ties go to even.
//   e8m0   2^(code - 127), without sign or zero; 255 is NaN. It rounds the magnitude, ties up.
//   hif8   HiFloat8: fewer fraction bits the further the exponent is from 0. Ties go away from 0.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace fw::graph {

double decode_float8(DType dtype, uint8_t code);
uint8_t encode_float8(DType dtype, float value);

}  // namespace fw::graph
