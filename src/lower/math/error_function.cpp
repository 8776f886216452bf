#include "lower/math/error_function.h"

#include <numbers>

#include "lower/math/exponentials.h"
#include "lower/math/polynomials.h"

namespace fw::lower::math {
namespace {

// erfc(a), given `gaussian`, which is exp(-a^2).
Value erfc_from_gaussian(Value a, Value gaussian, std::span<const double> coefficients) {
  const Value q = (a - kErfcCenter) / (a + kErfcCenter);
  return mul_add(gaussian, polynomial(q, coefficients), gaussian) / mul_add(a, 2, 1);
}

// In float64, where the square is exact.
Value positive_erfc_float32(Value x) {
  const Value a = convert(at_most(x, 10.5), DType::F64);
  const Value gaussian = short_exp2(a * a * -std::numbers::log2e);
  return convert(erfc_from_gaussian(a, gaussian, kErfc32), DType::F32);
}

Value positive_erfc_float64(Value x) {
  const Value a = at_most(x, 27.5);
  const Value head = bitcast(bitcast(a, DType::I64) & (int64_t{-1} << 27), DType::F64);
  return erfc_from_gaussian(a, exp(-head * head, (head - a) * (head + a)), kErfc64);
}

}  // namespace

Value erf(Value x) {
  const Value a = abs(x);
  if (x.dtype() == DType::F32) {
    const Value t = at_most(a, 4);  // where it has reached 1
    return flip_sign(abs(moderate_expm1(-t * polynomial(t, kErfExponent))), x);
  }
  const Value far = constant_like(x, 1.0) - positive_erfc_float64(at_most(a, 6));
  return flip_sign(select(a < 1, mul_add(a, polynomial(a * a, kErf64), a), far), x);
}

Value erfc(Value x) {
  const Value y = (x.dtype() == DType::F32 ? positive_erfc_float32 : positive_erfc_float64)(abs(x));
  return select(x < 0, constant_like(x, 2.0) - y, y);
}

}  // namespace fw::lower::math
