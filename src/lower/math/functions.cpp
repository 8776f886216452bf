#include "lower/math/functions.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "base/philox.h"
#include "lower/math/error_function.h"
#include "lower/math/exponentials.h"
#include "lower/math/logarithms.h"
#include "lower/math/power.h"
#include "lower/math/trigonometry.h"

namespace fw::lower {
namespace {

using graph::Op;
using namespace math;

// A fused multiply-add gives the exact remainder, as long as the quotient is off by at most 1.
Value fmod(Value x, Value y) {
  if (!x.builder->features().fused_multiply_add) return library_call("fmod", {x, y});
  const Value quotient = abs(x) / abs(y);
  const Value rest = mul_add(-apply(kernel::Op::Trunc, {quotient}), abs(y), abs(x));
  const Value is_hard = (quotient >= format_of(x).whole()) | equal(abs(y), kInfinity);
  return or_library(flip_sign(select(rest < 0, rest + abs(y), rest), x), is_hard, "fmod", {x, y});
}

Value random_bits(Value key, Value counter) {
  key = bitcast(key, DType::U64);
  return bitcast(philox(key, bitcast(counter, DType::U64), constant_like(key, int64_t{0})),
                 DType::I64);
}

}  // namespace

Value math_function(Op op, const Values& operands) {
  const Value x = operands.front();
  const Value y = operands.back();
  const std::string_view name = op == Op::Rem ? "fmod" : to_string(op);
  if (x.builder->features().fast_library && std::ranges::count(kernel::kLibraryNames, name) > 0 &&
      (op != Op::Erf || x.dtype() != DType::F32)) {
    return library_call(name, operands);
  }
  switch (op) {
    case Op::Exp: return exp(x);
    case Op::Exp2: return exp2(x);
    case Op::Expm1: return expm1(x);
    case Op::Log: return log(x);
    case Op::Log2: return log2(x);
    case Op::Log10: return log10(x);
    case Op::Log1p: return log1p(x);
    case Op::Erf: return erf(x);
    case Op::Erfc: return erfc(x);
    case Op::Sin: return sin(x);
    case Op::Cos: return cos(x);
    case Op::Tan: return tan(x);
    case Op::Asin: return asin(x);
    case Op::Acos: return acos(x);
    case Op::Atan: return atan(x);
    case Op::Sinh: return sinh(x);
    case Op::Cosh: return cosh(x);
    case Op::Tanh: return tanh(x);
    case Op::Asinh: return asinh(x);
    case Op::Acosh: return acosh(x);
    case Op::Atanh: return atanh(x);
    case Op::Pow: return pow(x, y);
    case Op::Atan2: return atan2(x, y);
    case Op::Rem: return fmod(x, y);
    case Op::Philox: return random_bits(x, y);
    default: throw InternalError(fmt::format("{} is no math function", op));
  }
}

}  // namespace fw::lower
