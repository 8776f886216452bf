// x^y == exp(y * log(x)). The exponential turns the logarithm's absolute error into a relative one,
// so the logarithm has more precision than the result. A power that is a float comes out exactly.
#pragma once

#include "lower/math/floats.h"

namespace fw::lower::math {

Value pow(Value x, Value y);

}  // namespace fw::lower::math
