#include "graph/float8.h"

#include <cmath>
#include <limits>

namespace fw::graph {
namespace {

using enum DType;

constexpr int kSign = 0x80;
constexpr int kMagnitude = 0x7f;

// The code that an overflow gets.
int overflow_code(DType dtype) {
  if (dtype == E4M3) return 0x7f;
  if (dtype == E5M2) return 0x7c;
  return dtype == E8M0 ? 0xff : 0x6f;
}

double ieee_magnitude(int code, int fraction_bits, int bias) {
  const int one = 1 << fraction_bits;
  const int exponent = code / one;
  if (exponent == 0) return std::ldexp(code, 1 - bias - fraction_bits);
  return std::ldexp(one + (code % one), exponent - bias - fraction_bits);
}

// A prefix tells the exponent's range. Then come its sign, its low bits, and the fraction.
double hifloat_magnitude(int code) {
  if (code < 0x08) return code == 0 ? 0 : std::ldexp(1, code - 23);
  if (code < 0x10) return code / 8.0;
  const int exponent_bits = code / 0x20;
  const int one = exponent_bits == 0 ? 8 : 16 >> exponent_bits;
  const int range = 1 << exponent_bits;
  const int exponent = range + (code / one % range);
  const bool is_negative = code / one / range % 2 != 0;
  return std::ldexp(1 + (static_cast<double>(code % one) / one),
                    is_negative ? -exponent : exponent);
}

// As if no code were set aside for infinity or NaN.
double magnitude_of(DType dtype, int code) {
  if (dtype == E4M3) return ieee_magnitude(code, 3, 7);
  if (dtype == E5M2) return ieee_magnitude(code, 2, 15);
  return dtype == E8M0 ? std::ldexp(1, code - 127) : hifloat_magnitude(code);
}

int nearest_code(DType dtype, double magnitude) {
  const double overflow = magnitude_of(dtype, overflow_code(dtype));
  if (magnitude >= overflow) return overflow_code(dtype);
  int below = 0;
  int above = overflow_code(dtype);
  for (int code = 0; code <= (dtype == E8M0 ? 0xff : kMagnitude); ++code) {
    const double value = magnitude_of(dtype, code);
    if (value <= magnitude && value > magnitude_of(dtype, below)) below = code;
    if (value > magnitude && value < magnitude_of(dtype, above)) above = code;
  }
  const double middle = (magnitude_of(dtype, below) + magnitude_of(dtype, above)) / 2;
  const bool ties_down = (dtype == E4M3 || dtype == E5M2) && below % 2 == 0;
  return magnitude < middle || (magnitude == middle && ties_down) ? below : above;
}

}  // namespace

double decode_float8(DType dtype, uint8_t code) {
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  if (dtype == HiF8 && code == kSign) return kNaN;
  if (dtype == E8M0) return code == overflow_code(dtype) ? kNaN : magnitude_of(dtype, code);
  const double sign = (code & kSign) != 0 ? -1 : 1;
  const int rest = code & kMagnitude;
  if (dtype != E4M3 && rest == overflow_code(dtype))
    return sign * std::numeric_limits<double>::infinity();
  const bool is_nan = dtype != HiF8 && rest >= overflow_code(dtype);
  return std::copysign(is_nan ? kNaN : magnitude_of(dtype, rest), sign);
}

uint8_t encode_float8(DType dtype, float value) {
  const int sign = std::signbit(value) ? kSign : 0;
  const double magnitude = std::abs(value);
  if (dtype == E8M0) {
    if (std::isnan(value)) return overflow_code(dtype);
    // PyTorch rounds a float32 subnormal by its bits, which puts the first boundary on code 0.
    if (magnitude < 0x1p-126) return magnitude > 0x1p-127 ? 1 : 0;
    return nearest_code(dtype, magnitude);
  }
  if (std::isnan(value)) return dtype == HiF8 ? kSign : sign | kMagnitude;
  const int code = nearest_code(dtype, magnitude);
  return dtype == HiF8 && code == 0 ? 0 : sign | code;
}

}  // namespace fw::graph
