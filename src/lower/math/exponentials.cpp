#include "lower/math/exponentials.h"

#include <numbers>
#include <vector>

#include "lower/math/polynomials.h"

namespace fw::lower::math {
namespace {

// From here on, exp(-x) vanishes beside exp(x), even in float64.
constexpr double kOneSided = 20;

// 2^exponent * (1 + excess)
struct Exponential {
  Value exponent;
  Value excess;

  // In two steps, since the result may be subnormal or infinite where 2^exponent cannot be.
  [[nodiscard]] Value value() const {
    const Value half = exponent >> 1;
    const Value first = power_of_two(half, excess.dtype());
    return mul_add(excess, first, first) * power_of_two(exponent - half, excess.dtype());
  }

  [[nodiscard]] Exponential halved() const { return {exponent - 1, excess}; }

  [[nodiscard]] Value minus_one() const {
    const Value scale = power_of_two(exponent, excess.dtype());
    return mul_add(excess, scale, scale - 1);
  }
};

// exp(r) - 1, for an r of at most ln(2) / 2.
Value small_expm1(Value r) {
  std::vector<double> series = {0.5};
  for (int k = 3; k <= format_of(r).exp_terms; ++k) series.push_back(series.back() / k);
  return mul_add(polynomial(r, series), r * r, r);
}

Exponential reduce(Value x, std::optional<Value> tail = {}) {
  const Format& format = format_of(x);
  const auto [n, exponent] = round_product(x, std::numbers::log2e);
  const Value head = mul_add(n, -format.ln2_high, x);
  return {exponent, small_expm1(tail ? head + mul_add(n, -format.ln2_low, *tail)
                                     : mul_add(n, -format.ln2_low, head))};
}

Exponential reduce_magnitude(Value x) { return reduce(at_most(abs(x), format_of(x).exp_overflow)); }

}  // namespace

Value exp(Value x, std::optional<Value> tail) {
  const Format& format = format_of(x);
  // Masks make -inf common, and some CPUs take a hundred cycles over each product that underflows.
  const Value vanishes = x < format.exp_underflow;
  if (tail) tail = select(vanishes | (x > format.exp_overflow), 0, *tail);
  return select(vanishes, 0,
                reduce(select(vanishes, 0, at_most(x, format.exp_overflow)), tail).value());
}

Value exp2(Value x) {
  const Format& format = format_of(x);
  const Value vanishes = x < format.exp_underflow * std::numbers::log2e;
  x = select(vanishes, 0, at_most(x, format.exp_overflow * std::numbers::log2e));
  const auto [n, exponent] = round_product(x, 1);
  return select(vanishes, 0,
                Exponential{exponent, small_expm1((x - n) * std::numbers::ln2)}.value());
}

Value moderate_expm1(Value x) { return reduce(x).minus_one(); }

Value expm1(Value x) {
  constexpr double kFar = 2 * kOneSided;  // exp(-kFar) vanishes beside 1
  const Exponential e = reduce(at_least(at_most(x, format_of(x).exp_overflow), -kFar));
  return select(equal(x, 0), x, select(x > kFar, e.value(), e.minus_one()));
}

Value sinh(Value x) {
  const Exponential e = reduce_magnitude(x);
  const Value t = e.minus_one();
  return flip_sign(select(abs(x) > kOneSided, e.halved().value(), (t + t / (t + 1)) * 0.5), x);
}

Value cosh(Value x) {
  const Value half = reduce_magnitude(x).halved().value();
  return half + constant_like(x, 0.25) / half;
}

Value tanh(Value x) {
  const Value t = moderate_expm1(at_most(abs(x), kOneSided) * 2);
  return flip_sign(t / (t + 2), x);
}

Value short_exp2(Value x) {
  constexpr double kBeyondFloat32 = 200;
  x = at_least(at_most(x, kBeyondFloat32), -kBeyondFloat32);
  const auto [n, exponent] = round_product(x, 1);
  return mul_add(x - n, polynomial(x - n, kShortExp2), 1) * power_of_two(exponent, DType::F64);
}

}  // namespace fw::lower::math
