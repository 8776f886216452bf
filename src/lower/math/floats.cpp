#include "lower/math/floats.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"

namespace fw::lower::math {
namespace {

constexpr Format kFloat32{DType::I32, 23, 127, 0x1.62e4p-1, 0x1.7f7d1cf79abcap-20, -104, 90, 7, 4};
constexpr Format kFloat64{DType::I64, 52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33, -746,
                          711,        13, 10};

}  // namespace

const Format& format_of(DType dtype) { return dtype == DType::F32 ? kFloat32 : kFloat64; }

Value polynomial(Value x, std::span<const double> coefficients) {
  Value result = constant_like(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) result = mul_add(result, x, coefficients[i]);
  return result;
}

Value polynomial(Value x, std::span<const double> for_float32,
                 std::span<const double> for_float64) {
  return polynomial(x, x.dtype() == DType::F32 ? for_float32 : for_float64);
}

Value has_sign_bit(Value x) { return bitcast(x, format_of(x).integer) < 0; }

Value flip_sign(Value y, Value x) {
  const DType integer = format_of(x).integer;
  const Value sign = bitcast(x, integer) & bitcast(constant_like(x, -0.0), integer);
  return bitcast(bitcast(y, integer) ^ sign, x.dtype());
}

Value power_of_two(Value exponent, DType dtype) {
  const Format& format = format_of(dtype);
  return bitcast((exponent + format.bias) << format.fraction_bits, dtype);
}

Rounded round_product(Value x, double factor) {
  const Format& format = format_of(x);
  // Adding this leaves no bits for a fraction, and the rounded sum's integer in its low bits.
  const Value shift = constant_like(x, 1.5 * format.whole());
  const Value shifted = factor == 1 ? x + shift : mul_add(x, factor, shift);
  return {shifted - shift, bitcast(shifted, format.integer) - bitcast(shift, format.integer)};
}

Value library_call(std::string_view name, Values operands) {
  using kernel::kLibraryNames;
  const auto* const entry = std::ranges::find(kLibraryNames, name);
  if (entry == kLibraryNames.end())
    throw InternalError(fmt::format("the math table has no {}", name));

  const Value first = operands.front();
  const int lanes = std::ranges::max(operands, {}, &Value::lanes).lanes();
  const DType dtype = first.builder->features().fast_library ? first.dtype() : DType::F64;
  for (Value& operand : operands) operand = splat(convert(operand, dtype), lanes);
  const Value result = first.builder->emit(kernel::Op::Library, {dtype, lanes}, operands,
                                           entry - kLibraryNames.begin());
  return convert(result, first.dtype());
}

Value or_library(Value usual, Value is_hard, std::string_view name, const Values& operands) {
  kernel::Builder& kb = *usual.builder;
  const kernel::Variable result = kb.variable(usual);
  kb.rarely(any(is_hard), [&] {
    Values pinned;
    for (const Value x : operands) pinned.push_back(kb.pin(x));
    kb.set(result, select(is_hard, library_call(name, pinned), usual));
  });
  return kb.get(result);
}

}  // namespace fw::lower::math
