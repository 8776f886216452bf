#include "lower/math/power.h"

#include <vector>

#include "lower/math/exponentials.h"
#include "lower/math/logarithms.h"
#include "lower/math/polynomials.h"

namespace fw::lower::math {
namespace {

// Double-double arithmetic: a number as the sum of a head and a much smaller tail.
struct Pair {
  Value head;
  Value tail;
};

// Dekker's sum, for an `a` that is 0 or has the larger magnitude.
Pair operator+(const Pair& a, const Pair& b) {
  const Value head = a.head + b.head;
  return {head, (b.head - (head - a.head)) + (a.tail + b.tail)};
}

// It needs a fused multiply-add.
Pair operator*(const Pair& a, const Pair& b) {
  const Value head = a.head * b.head;
  return {head, mul_add(a.head, b.tail, mul_add(a.tail, b.head, mul_add(a.head, b.head, -head)))};
}

// log(1 + f) == 2s + s^3 * (2/3 + 2/5 s^2 + ...), where s is f / (2 + f).
Pair precise_log(Value x) {
  constexpr int kTerms = 11;
  constexpr double kTailOfTwoThirds = 0x1.5555555555555p-55;
  const Format& format = format_of(x);
  const auto [e, f] = decompose(x);
  const Value divisor = f + 2;
  const Value inverse = constant_like(x, 1.0) / divisor;
  const Value head = f * inverse;
  const Pair s{head, mul_add(-head, f - (divisor - 2), mul_add(-head, divisor, f)) * inverse};

  const Pair square = s * s;
  std::vector<double> series;
  for (int k = 2; k <= kTerms; ++k) series.push_back(2.0 / (2 * k + 1));
  const Value rest = polynomial(square.head, series);
  const Pair factor = Pair{constant_like(x, 2.0 / 3), constant_like(x, kTailOfTwoThirds)} +
                      Pair{square.head * rest, square.tail * rest};
  return Pair{e * format.ln2_high, e * format.ln2_low} +
         (Pair{s.head * 2, s.tail * 2} + square * s * factor);
}

Value positive_power_float64(Value x, Value y) {
  const auto [head, tail] = precise_log(x);
  const Value logarithm = with_special_logarithms(head, x);
  const Value product = logarithm * y;
  return exp(product, mul_add(tail, y, mul_add(logarithm, y, -product)));
}

Value positive_power_float32(Value x, Value y) {
  const auto [e, fraction] = decompose(x);
  const Value f = convert(fraction, DType::F64);
  const Value s = f / (f + 2);
  const Value logarithm =
      mul_add(s, polynomial(s * s, kShortLog2), convert(with_special_logarithms(e, x), DType::F64));
  return convert(short_exp2(logarithm * convert(y, DType::F64)), DType::F32);
}

Value is_whole(Value x) {
  const double whole = format_of(x).whole();
  return (abs(x) >= whole) | equal(abs(x) + whole - whole, abs(x));
}

}  // namespace

Value pow(Value x, Value y) {
  const bool is_float32 = x.dtype() == DType::F32;
  if (!is_float32 && !x.builder->features().fused_multiply_add) return library_call("pow", {x, y});
  const Value a = abs(x);
  Value result = is_float32 ? positive_power_float32(a, y) : positive_power_float64(a, y);
  const Value is_odd = is_whole(y) & ~is_whole(y * 0.5) & (abs(y) >= 1);
  result = flip_sign(result, select(~is_odd, 0, x));
  result = select((x < 0) & (a < kInfinity) & ~is_whole(y), kNan, result);
  return select(equal(y, 0) | equal(x, 1) | (equal(a, 1) & equal(abs(y), kInfinity)), 1, result);
}

}  // namespace fw::lower::math
