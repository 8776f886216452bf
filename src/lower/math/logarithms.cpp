#include "lower/math/logarithms.h"

#include <numbers>
#include <vector>

namespace fw::lower::math {
namespace {

// log10(2) in two parts, the first short enough that its product with an exponent is exact.
constexpr double kLog10Of2High = 0x1.3442p-2;
constexpr double kLog10Of2Low = -0x1.95ec10c0219dcp-19;

// For a normal number. Its fraction is exact.
Decomposed decompose_normal(Value x) {
  const Format& format = format_of(x);
  const Value pattern = bitcast(x, format.integer);
  const Value lowest = bitcast(constant_like(x, std::numbers::sqrt2 / 2), format.integer);
  const Value field = (pattern - lowest) & (int64_t{-1} << format.fraction_bits);
  // Most CPUs can neither convert vectors of 64-bit integers nor shift them with their signs.
  const int dropped = x.dtype() == DType::F32 ? 0 : 32;
  const Value top =
      convert(dropped == 0 ? field : bitcast(field, DType::U64) >> dropped, DType::I32);
  return {convert(top >> (format.fraction_bits - dropped), x.dtype()),
          bitcast(pattern - field, x.dtype()) - 1};
}

// f - log(1 + f), by log(1 + f) == 2 atanh(s) == f - s * (f - s^2 * (2/3 + 2/5 s^2 + ...))
Value shortfall(Value f) {
  const Value s = f / (f + 2);
  std::vector<double> series;
  for (int k = 1; k <= format_of(f).log_terms; ++k) series.push_back(2.0 / (2 * k + 1));
  return s * mul_add(-(s * s), polynomial(s * s, series), f);
}

Value natural_logarithm(const Decomposed& x) {
  const auto [e, f] = x;
  const Format& format = format_of(f);
  return mul_add(e, format.ln2_high, f - mul_add(e, -format.ln2_low, shortfall(f)));
}

// 1 + x, with the bits that the sum rounds off restored to the fraction.
Decomposed decompose_one_plus(Value x) {
  const Value sum = x + 1;
  const auto [e, f] = decompose_normal(sum);
  const Value lost = x - (sum - 1);
  const Value scale = power_of_two(round_product(at_most(e, 100), -1).integer, x.dtype());
  return {e, mul_add(lost, scale, f)};
}

// log(1 + t), or else log(2 * x) for an x so large that computing t could overflow.
Value inverse_hyperbolic(Value x, Value t) {
  const Value is_large = x > 4 * format_of(x).whole();
  const auto [e, f] = decompose_one_plus(select(is_large, x, t));
  return select(x < kInfinity, natural_logarithm({select(is_large, e + 1, e), f}), x);
}

}  // namespace

Decomposed decompose(Value x) {
  const Format& format = format_of(x);
  const Value smallest_normal =
      power_of_two(x.builder->bits(format.integer, 1 - format.bias), x.dtype());
  const Value subnormal = x < smallest_normal;
  const auto [e, f] = decompose_normal(select(subnormal, x * format.whole(), x));
  return {e - select(subnormal, format.fraction_bits, constant_like(x, 0.0)), f};
}

Value with_special_logarithms(Value usual, Value x) {
  return select(equal(x, 0), -kInfinity, select(x < 0, kNan, select(x < kInfinity, usual, x)));
}

Value log(Value x) { return with_special_logarithms(natural_logarithm(decompose(x)), x); }

Value log2(Value x) {
  const auto [e, f] = decompose(x);
  return with_special_logarithms(mul_add(f - shortfall(f), std::numbers::log2e, e), x);
}

Value log10(Value x) {
  const auto [e, f] = decompose(x);
  const Value rest = mul_add(f - shortfall(f), std::numbers::log10e, e * kLog10Of2Low);
  return with_special_logarithms(mul_add(e, kLog10Of2High, rest), x);
}

Value log1p(Value x) {
  const Value result = with_special_logarithms(natural_logarithm(decompose_one_plus(x)), x + 1);
  return select(equal(x, 0), x, result);
}

Value asinh(Value x) {
  const Value a = abs(x);
  const Value root = apply(kernel::Op::Sqrt, {mul_add(a, a, 1)});
  return flip_sign(inverse_hyperbolic(a, a + a * a / (root + 1)), x);
}

Value acosh(Value x) {
  const Value t = x - 1;
  return select(x < 1, kNan,
                inverse_hyperbolic(x, t + apply(kernel::Op::Sqrt, {mul_add(t, t, t + t)})));
}

Value atanh(Value x) {
  const Value a = abs(x);
  return flip_sign(log1p((a + a) / (constant_like(x, 1.0) - a)) * 0.5, x);
}

}  // namespace fw::lower::math
