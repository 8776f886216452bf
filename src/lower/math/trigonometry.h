// The trigonometric functions and their inverses.
#pragma once

#include "lower/math/floats.h"

namespace fw::lower::math {

Value sin(Value x);
Value cos(Value x);
Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value atan2(Value y, Value x);

}  // namespace fw::lower::math
