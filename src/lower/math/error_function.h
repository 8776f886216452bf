// The error function and its complement.
#pragma once

#include "lower/math/floats.h"

namespace fw::lower::math {

Value erf(Value x);
Value erfc(Value x);

}  // namespace fw::lower::math
