// Logarithms, and the functions that are made of them.
#pragma once

#include "lower/math/floats.h"

namespace fw::lower::math {

// A positive number as 2^exponent * (1 + fraction), where the second factor lies between the square
// roots of 1/2 and of 2. The exponent is a float.
struct Decomposed {
  Value exponent;
  Value fraction;
};
Decomposed decompose(Value x);

// The logarithm `usual`, except where x is not a positive, finite number.
Value with_special_logarithms(Value usual, Value x);

Value log(Value x);
Value log2(Value x);
Value log10(Value x);
Value log1p(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);

}  // namespace fw::lower::math
