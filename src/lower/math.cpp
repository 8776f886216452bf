#include "lower/math.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "base/philox.h"
#include "kernel/builder.h"

namespace fw::lower {
namespace {

using kernel::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Format {
  DType integer;
  int fraction_bits;
  int64_t bias;
  // ln 2 in two parts, the first short enough that its product with an exponent is exact.
  double ln2_high;
  double ln2_low;
  double exp_underflow;  // below it, exp rounds to 0
  double exp_overflow;   // above it, to infinity
  int exp_terms;         // of the Taylor series, for an error below a tenth of the last place
  int log_terms;
};

constexpr Format kFloat32{DType::I32, 23, 127, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, -104, 89, 7, 4};
constexpr Format kFloat64{DType::I64, 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746,
                          710,        13, 10};

const Format& format_of(Value x) { return x.dtype() == DType::F32 ? kFloat32 : kFloat64; }

// coefficients[0] + coefficients[1] * x + ...
Value polynomial(Value x, std::span<const double> coefficients) {
  Value result = constant_like(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) result = mul_add(result, x, coefficients[i]);
  return result;
}

Value copy_sign(Value magnitude, Value x) {
  const DType integer = format_of(x).integer;
  const Value sign = bitcast(x, integer) ^ bitcast(abs(x), integer);
  return bitcast(bitcast(abs(magnitude), integer) | sign, x.dtype());
}

// NaN stays NaN.
Value at_most(Value x, double limit) { return select(x > limit, limit, x); }

Value power_of_two(Value exponent, DType dtype) {
  const Format& format = dtype == DType::F32 ? kFloat32 : kFloat64;
  return bitcast((exponent + format.bias) << format.fraction_bits, dtype);
}

// exp(x) == 2^exponent * (1 + excess)
struct Exponential {
  Value exponent;
  Value excess;
};

Exponential reduce_exponential(Value x) {
  const Format& format = format_of(x);
  // Adding this leaves no bits for a fraction, and the rounded sum's integer in its low bits.
  const Value shift = constant_like(x, 1.5 * static_cast<double>(1LL << format.fraction_bits));
  const Value shifted = mul_add(x, std::numbers::log2e, shift);
  const Value n = shifted - shift;
  const Value r = mul_add(n, -format.ln2_low, mul_add(n, -format.ln2_high, x));

  std::vector<double> series = {0.5};
  for (int k = 3; k <= format.exp_terms; ++k) series.push_back(series.back() / k);
  return {bitcast(shifted, format.integer) - bitcast(shift, format.integer),
          mul_add(polynomial(r, series), r * r, r)};
}

// exp(x) - 1, for an x whose exponential is a normal number.
Value moderate_expm1(Value x) {
  const auto [exponent, excess] = reduce_exponential(x);
  const Value scale = power_of_two(exponent, x.dtype());
  return mul_add(excess, scale, scale - 1);
}

Value log(Value x) {
  const Format& format = format_of(x);
  const int bits = format.fraction_bits;
  const Value smallest_normal =
      power_of_two(x.builder->bits(format.integer, 1 - format.bias), x.dtype());
  const Value subnormal = x < smallest_normal;
  const Value normal = select(subnormal, x * static_cast<double>(1LL << bits), x);

  // x == 2^exponent * (1 + f), with 1 + f between the square roots of 1/2 and of 2.
  const Value pattern = bitcast(normal, format.integer);
  const Value lowest = bitcast(constant_like(x, std::numbers::sqrt2 / 2), format.integer);
  const Value exponent = (pattern - lowest) >> bits;
  const Value f = bitcast(pattern - (exponent << bits), x.dtype()) - 1;
  const Value e =
      convert(convert(select(subnormal, exponent - bits, exponent), DType::I32), x.dtype());

  // log(1 + f) == 2 atanh(s) == f - s * (f - s^2 * (2/3 + 2/5 s^2 + ...))
  const Value s = f / (f + 2);
  std::vector<double> series;
  for (int k = 1; k <= format.log_terms; ++k) series.push_back(2.0 / (2 * k + 1));
  const Value correction = s * mul_add(-(s * s), polynomial(s * s, series), f);
  Value result = mul_add(e, format.ln2_high, f - mul_add(e, -format.ln2_low, correction));

  result = select(x < kInfinity, result, x);
  result = select(x < 0, std::numeric_limits<double>::quiet_NaN(), result);
  return select(equal(x, 0), -kInfinity, result);
}

Value tanh(Value x) {
  const Value t = moderate_expm1(at_most(abs(x), 20) * 2);  // from 20 on, tanh rounds to 1
  return copy_sign(t / (t + 2), x);
}

// -log(erfc(x)) / x on [0, 4], where float32's erf has reached 1. From tools/fit_erf.py.
constexpr auto kErfExponent = std::to_array<double>({
    1.128379172e+00,
    6.366193811e-01,
    1.027778375e-01,
    -1.915308687e-02,
    -1.603570227e-04,
    1.666990906e-03,
    -6.328179118e-04,
    1.176362028e-04,
    -9.255721156e-06,
});

Value erf_float32(Value x) {
  const Value t = at_most(abs(x), 4);
  return copy_sign(moderate_expm1(-t * polynomial(t, kErfExponent)), x);
}

Value library_call(std::string_view name, kernel::Values operands) {
  using kernel::kLibraryNames;
  const auto* const entry = std::ranges::find(kLibraryNames, name);
  if (entry == kLibraryNames.end())
    throw InternalError(fmt::format("the math table has no {}", name));

  const Value first = operands.front();
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes();
  const DType dtype = first.builder->features().float32_library ? first.dtype() : DType::F64;
  for (Value& operand : operands) operand = splat(convert(operand, dtype), lanes);
  const Value result = first.builder->emit(kernel::Op::Library, {dtype, lanes}, operands,
                                           entry - kLibraryNames.begin());
  return convert(result, first.dtype());
}

}  // namespace

Value exp(Value x) {
  const Format& format = format_of(x);
  // Masks make -inf common, and some CPUs take a hundred cycles over each product that underflows.
  const Value vanishes = x < format.exp_underflow;
  const auto [exponent, excess] =
      reduce_exponential(select(vanishes, 0, at_most(x, format.exp_overflow)));
  // In two steps, since the result may be subnormal or infinite where 2^exponent cannot be.
  const Value half = exponent >> 1;
  const Value first = power_of_two(half, x.dtype());
  return select(vanishes, 0,
                mul_add(excess, first, first) * power_of_two(exponent - half, x.dtype()));
}

Value math_function(graph::Op op, const kernel::Values& operands) {
  const Value x = operands.front();
  if (op == graph::Op::Philox) {
    const Value key = bitcast(x, DType::U64);
    const Value counter = bitcast(operands[1], DType::U64);
    return bitcast(philox(key, counter, constant_like(key, int64_t{0})), DType::I64);
  }
  if (op == graph::Op::Exp) return exp(x);
  if (op == graph::Op::Log) return log(x);
  if (op == graph::Op::Tanh) return tanh(x);
  if (op == graph::Op::Erf && x.dtype() == DType::F32) return erf_float32(x);
  return library_call(op == graph::Op::Rem ? "fmod" : to_string(op), operands);
}

}  // namespace fw::lower
