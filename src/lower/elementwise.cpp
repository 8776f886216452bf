#include "lower/elementwise.h"

#include <limits>

#include "base/error.h"
#include "base/format.h"
#include "lower/math/functions.h"

namespace fw::lower {
namespace {

using graph::Op;
using kernel::Value;

int bit_width(DType dtype) { return static_cast<int>(8 * size_of(dtype)); }

Value rounded(kernel::Op direction, Value x) {
  if (x.builder->features().rounding) return apply(direction, {x});
  // From `whole` on there are no fractions, so adding it rounds one off.
  const double whole = x.dtype() == DType::F32 ? 0x1p23 : 0x1p52;
  const DType integer = x.dtype() == DType::F32 ? DType::I32 : DType::I64;
  const Value negative = bitcast(x, integer) < 0;
  const Value magnitude = abs(x);
  Value result = magnitude + whole - whole;
  if (direction != kernel::Op::Round) {
    const Value down = select(result > magnitude, result - 1, result);
    const Value up = select(result < magnitude, result + 1, result);
    result = down;
    if (direction == kernel::Op::Floor) result = select(negative, up, down);
    if (direction == kernel::Op::Ceil) result = select(negative, down, up);
  }
  return select(magnitude < whole, select(negative, -result, result), x);
}

Value integer_division(Op op, Value a, Value b) {
  // The lowest integer over -1 traps too.
  const Value flips = is_signed(b.dtype()) ? equal(b, -1) : a.builder->bits(DType::Bool, 0);
  const Value safe = select(equal(b, 0) | flips, 1, b);
  return op == Op::Div ? select(flips, -a, a / safe) : a % safe;
}

Value shift(Op op, Value x, Value count) {
  const int last = bit_width(x.dtype()) - 1;
  const Value in_range = equal(count & ~last, 0);
  const Value safe = select(~in_range, last, count);
  if (op == Op::Shr && is_signed(x.dtype())) return x >> safe;
  return select(~in_range, 0, op == Op::Shl ? x << safe : x >> safe);
}

Value extremum(Value b_wins, Value a, Value b) {
  const Value winner = select(b_wins, b, a);  // one instruction on x86
  return is_float(a.dtype()) ? select(is_nan(b), b, winner) : winner;
}

}  // namespace

Value elementwise(Op op, const kernel::Values& x) {
  if (kind(op) == graph::OpKind::Math) return math_function(op, x);
  const bool floats = is_float(x[0].dtype());
  switch (op) {
    case Op::Neg: return -x[0];
    case Op::Abs: return abs(x[0]);
    case Op::Not: return ~x[0];
    case Op::Floor: return rounded(kernel::Op::Floor, x[0]);
    case Op::Ceil: return rounded(kernel::Op::Ceil, x[0]);
    case Op::Trunc: return rounded(kernel::Op::Trunc, x[0]);
    case Op::Round: return rounded(kernel::Op::Round, x[0]);
    case Op::Sqrt: return apply(kernel::Op::Sqrt, x);
    // Never fused with a product: x * c - max(x * c) must be 0 at the maximum.
    case Op::Add: return x[0] + x[1];
    case Op::Sub: return x[0] - x[1];
    case Op::Mul: return x[0] * x[1];
    case Op::Div: return floats ? x[0] / x[1] : integer_division(op, x[0], x[1]);
    case Op::Rem: return floats ? math_function(op, x) : integer_division(op, x[0], x[1]);
    case Op::Max: return extremum(x[0] < x[1], x[0], x[1]);
    case Op::Min: return extremum(x[1] < x[0], x[0], x[1]);
    case Op::And: return x[0] & x[1];
    case Op::Or: return x[0] | x[1];
    case Op::Xor: return x[0] ^ x[1];
    case Op::Shl:
    case Op::Shr: return shift(op, x[0], x[1]);
    case Op::Equal: return equal(x[0], x[1]);
    case Op::NotEqual: return not_equal(x[0], x[1]);
    case Op::Less: return x[0] < x[1];
    case Op::LessEqual: return x[0] <= x[1];
    case Op::Where: return select(x[0], x[1], x[2]);
    default: throw InternalError(fmt::format("{} has no elementwise lowering", op));
  }
}

Value identity(kernel::Builder& kb, Op reduction, DType dtype) {
  if (reduction == Op::Sum || reduction == Op::Prod) {
    return kb.constant(dtype, reduction == Op::Sum ? 0 : 1);
  }
  const bool lowest = reduction == Op::ReduceMax;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return kb.constant(dtype, lowest ? -kInfinity : kInfinity);
  const int64_t bottom =
      is_signed(dtype) ? std::numeric_limits<int64_t>::min() >> (64 - bit_width(dtype)) : 0;
  return kb.bits(dtype, lowest ? bottom : ~bottom);
}

Value combine(Op reduction, Value total, Value x) {
  return elementwise(step_of(reduction), {total, x});
}

}  // namespace fw::lower
