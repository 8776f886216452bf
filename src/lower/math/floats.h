// What the math functions share: the layout of a float, polynomials, and the C library.
#pragma once

#include <limits>
#include <span>
#include <string_view>

#include "kernel/builder.h"

namespace fw::lower::math {

using kernel::Value;
using kernel::Values;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Format {
  DType integer;
  int fraction_bits;
  int64_t bias;
  // ln 2 in two parts, the first short enough that its product with an exponent is exact.
  double ln2_high;
  double ln2_low;
  double exp_underflow;  // below it, exp rounds to 0
  double exp_overflow;   // above it, even half of exp rounds to infinity
  int exp_terms;         // of the Taylor series, for an error below a tenth of the last place
  int log_terms;

  // From here on, floats have no fraction.
  [[nodiscard]] double whole() const { return static_cast<double>(int64_t{1} << fraction_bits); }
};

const Format& format_of(DType dtype);
inline const Format& format_of(Value x) { return format_of(x.dtype()); }

// coefficients[0] + coefficients[1] * x + ...
Value polynomial(Value x, std::span<const double> coefficients);
// Likewise, with the coefficients for x's dtype.
Value polynomial(Value x, std::span<const double> for_float32, std::span<const double> for_float64);

Value has_sign_bit(Value x);
// Negates `y` where x has its sign bit set.
Value flip_sign(Value y, Value x);
// NaN stays NaN.
inline Value at_most(Value x, double limit) { return select(x > limit, limit, x); }
inline Value at_least(Value x, double limit) { return select(x < limit, limit, x); }

// For the exponent of a normal number.
Value power_of_two(Value exponent, DType dtype);

// The whole number nearest to x * factor, which must be well below Format::whole().
struct Rounded {
  Value number;
  Value integer;
};
Rounded round_product(Value x, double factor);

// One of kLibraryNames, lane by lane.
Value library_call(std::string_view name, Values operands);
// The value `usual`, except in the lanes that are too hard for it, which get the library's.
Value or_library(Value usual, Value is_hard, std::string_view name, const Values& operands);

}  // namespace fw::lower::math
