#include "interp/elementwise.h"

#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/format.h"
#include "base/philox.h"

namespace fw::interp {
namespace {

using graph::Op;

Scalar truth(bool value) { return Scalar::from_bits(DType::Bool, value ? 1 : 0); }

// x86's conversion: the lowest value stands for everything that does not fit, NaN included.
template <typename Integer>
uint64_t truncate(double x) {
  constexpr Integer kLowest = std::numeric_limits<Integer>::min();
  constexpr double kLimit = -static_cast<double>(kLowest);
  return static_cast<uint64_t>(x >= -kLimit && x < kLimit ? static_cast<Integer>(x) : kLowest);
}

uint64_t float_to_integer(double x, DType dtype) {
  if (dtype == DType::U64 && x >= 0x1p63)
    return truncate<int64_t>(x - 0x1p63) ^ (uint64_t{1} << 63);
  const bool by_way_of_64_bits = size_of(dtype) == 8 || dtype == DType::U32 || dtype == DType::U8;
  return by_way_of_64_bits ? truncate<int64_t>(x) : truncate<int32_t>(x);
}

// Going through double would round a 64-bit integer twice.
template <typename Integer>
Scalar integer_to_float(Integer x, DType dtype) {
  if (dtype == DType::F64) return Scalar::from_real(dtype, static_cast<double>(x));
  return Scalar::from_real(dtype, static_cast<float>(x));
}

bool is_nan(Scalar x) { return is_float(x.dtype()) && std::isnan(x.real()); }

std::partial_ordering compare(Scalar a, Scalar b) {
  if (is_float(a.dtype())) return a.real() <=> b.real();
  return is_signed(a.dtype()) ? a.integer() <=> b.integer() : a.bits() <=> b.bits();
}

struct Division {
  uint64_t quotient;
  uint64_t remainder;
};

Division divide(Scalar a, Scalar b) {
  if (b.bits() == 0) throw InvalidInput("ZeroDivisionError: integer division or remainder by zero");
  if (!is_signed(a.dtype())) return {a.bits() / b.bits(), a.bits() % b.bits()};
  if (b.integer() == -1) return {-a.bits(), 0};
  return {static_cast<uint64_t>(a.integer() / b.integer()),
          static_cast<uint64_t>(a.integer() % b.integer())};
}

// A negative count has its top bit set, so it is too large as well.
bool shifts_everything_out(Scalar count) {
  return count.bits() >= static_cast<uint64_t>(size_of(count.dtype()) * 8);
}

uint64_t shift_left(Scalar x, Scalar count) {
  return shifts_everything_out(count) ? 0 : x.bits() << count.bits();
}

uint64_t shift_right(Scalar x, Scalar count) {
  if (is_signed(x.dtype()))
    return x.integer() >> (shifts_everything_out(count) ? 63 : count.bits());
  return shifts_everything_out(count) ? 0 : x.bits() >> count.bits();
}

}  // namespace

Scalar cast(Scalar x, DType dtype) {
  const DType from = x.dtype();
  if (dtype == from) return x;
  if (is_float8(from)) return cast(Scalar::from_real(DType::F32, x.real()), dtype);
  if (is_float8(dtype)) return Scalar::from_real(dtype, cast(x, DType::F32).real());
  if (dtype == DType::Bool) return truth(is_float(from) ? x.real() != 0 : x.bits() != 0);
  if (is_float(from)) {
    if (is_float(dtype)) return Scalar::from_real(dtype, x.real());
    return Scalar::from_bits(dtype, float_to_integer(x.real(), dtype));
  }
  if (!is_float(dtype)) return Scalar::from_bits(dtype, x.integer());
  return is_signed(from) ? integer_to_float(x.integer(), dtype) : integer_to_float(x.bits(), dtype);
}

// Floats are computed in double. It has over twice the precision of float32, so arithmetic that is
// rounded back gives the very bits of float32 arithmetic.
Scalar apply(Op op, DType dtype, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  const bool floats = is_float(a.dtype());
  const double x = floats ? a.real() : 0;
  const double y = floats ? b.real() : 0;
  const auto real = [&](double value) { return Scalar::from_real(dtype, value); };
  const auto bits = [&](uint64_t value) { return Scalar::from_bits(dtype, value); };

  switch (op) {
    case Op::Copy: return a;
    case Op::Neg: return floats ? real(-x) : bits(-a.bits());
    case Op::Abs:
      if (floats) return real(std::abs(x));
      return is_signed(dtype) && a.integer() < 0 ? bits(-a.bits()) : a;
    case Op::Not: return bits(~a.bits());
    case Op::Floor: return real(std::floor(x));
    case Op::Ceil: return real(std::ceil(x));
    case Op::Trunc: return real(std::trunc(x));
    case Op::Round: return real(std::nearbyint(x));
    case Op::Sqrt: return real(std::sqrt(x));
    case Op::Add: return floats ? real(x + y) : bits(a.bits() + b.bits());
    case Op::Sub: return floats ? real(x - y) : bits(a.bits() - b.bits());
    case Op::Mul: return floats ? real(x * y) : bits(a.bits() * b.bits());
    case Op::Div: return floats ? real(x / y) : bits(divide(a, b).quotient);
    case Op::Rem: return floats ? real(std::fmod(x, y)) : bits(divide(a, b).remainder);
    case Op::Max: return is_nan(a) || std::is_gteq(compare(a, b)) ? a : b;
    case Op::Min: return is_nan(a) || std::is_lteq(compare(a, b)) ? a : b;
    case Op::And: return bits(a.bits() & b.bits());
    case Op::Or: return bits(a.bits() | b.bits());
    case Op::Xor: return bits(a.bits() ^ b.bits());
    case Op::Shl: return bits(shift_left(a, b));
    case Op::Shr: return bits(shift_right(a, b));
    case Op::Equal: return truth(std::is_eq(compare(a, b)));
    case Op::NotEqual: return truth(std::is_neq(compare(a, b)));
    case Op::Less: return truth(std::is_lt(compare(a, b)));
    case Op::LessEqual: return truth(std::is_lteq(compare(a, b)));
    case Op::Where: return a.bits() != 0 ? operands[1] : operands[2];
    case Op::Cast: return cast(a, dtype);
    case Op::Bitcast: return bits(a.bits());

    case Op::Exp: return real(std::exp(x));
    case Op::Exp2: return real(std::exp2(x));
    case Op::Expm1: return real(std::expm1(x));
    case Op::Log: return real(std::log(x));
    case Op::Log2: return real(std::log2(x));
    case Op::Log10: return real(std::log10(x));
    case Op::Log1p: return real(std::log1p(x));
    case Op::Erf: return real(std::erf(x));
    case Op::Erfc: return real(std::erfc(x));
    case Op::Sin: return real(std::sin(x));
    case Op::Cos: return real(std::cos(x));
    case Op::Tan: return real(std::tan(x));
    case Op::Asin: return real(std::asin(x));
    case Op::Acos: return real(std::acos(x));
    case Op::Atan: return real(std::atan(x));
    case Op::Sinh: return real(std::sinh(x));
    case Op::Cosh: return real(std::cosh(x));
    case Op::Tanh: return real(std::tanh(x));
    case Op::Asinh: return real(std::asinh(x));
    case Op::Acosh: return real(std::acosh(x));
    case Op::Atanh: return real(std::atanh(x));
    case Op::Pow: return real(std::pow(x, y));
    case Op::Atan2: return real(std::atan2(x, y));
    case Op::Philox:
      return bits(philox(a.bits(), b.bits(), uint64_t{0}));

      // clang-format off
    case Op::Input: case Op::Constant: case Op::Size: case Op::Iota:
    case Op::Reshape: case Op::Broadcast: case Op::Permute: case Op::Slice: case Op::Windows:
    case Op::Concat: case Op::Gather: case Op::Scatter: case Op::Repeat: case Op::Argsort:
    case Op::Sum: case Op::Prod: case Op::ReduceMax: case Op::ReduceMin: case Op::Scan:
    case Op::Matmul: case Op::Attention: case Op::Convolve: case Op::Winograd: case Op::Bind:
    case Op::AttentionGradient: case Op::PackedMatmul: case Op::PagedAttention:
    case Op::Hadamard:
    case Op::Check: case Op::HostCall: case Op::Branch: case Op::Loop: case Op::Result: break;
      // clang-format on
  }
  throw InternalError(fmt::format("{} is not elementwise", op));
}

}  // namespace fw::interp
