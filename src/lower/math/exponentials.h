// The exponential function, and the functions that are made of it.
#pragma once

#include <optional>

#include "lower/math/floats.h"

namespace fw::lower::math {

// Of x + tail, where the tail holds bits that x has no room for.
Value exp(Value x, std::optional<Value> tail = {});
Value exp2(Value x);
Value expm1(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value tanh(Value x);

// For an x whose exponential is a normal number.
Value moderate_expm1(Value x);
// Of a float64, with the range and a little more than the precision of float32.
Value short_exp2(Value x);

}  // namespace fw::lower::math
