// Values of a kernel under construction. Arithmetic on them appends instructions, so that an
// emitter reads like the code that it emits. A scalar next to a vector is splatted, and a C++
// number next to a Value takes its dtype.
#pragma once

#include <concepts>
#include <vector>

#include "kernel/ir.h"

namespace fw::kernel {

class Builder;

struct Value {
  Builder* builder = nullptr;
  Id id = 0;
  Type type;

  [[nodiscard]] DType dtype() const { return type.dtype; }
  [[nodiscard]] int lanes() const { return type.lanes; }
};

using Values = std::vector<Value>;

Value constant_like(Value x, double number);
Value constant_like(Value x, int64_t number);

// A Value, or a number that is waiting for the dtype of its neighbour.
template <typename T>
concept Operand = std::same_as<T, Value> || std::is_arithmetic_v<T>;

template <Operand T>
Value beside(Value neighbour, T x) {
  if constexpr (std::same_as<T, Value>) {
    return x;
  } else if constexpr (std::integral<T>) {
    return constant_like(neighbour, static_cast<int64_t>(x));
  } else {
    return constant_like(neighbour, static_cast<double>(x));
  }
}

// A lanewise instruction, whose dtype follows from its operands.
Value apply(Op op, Values operands);

// clang-format off
template <Operand T> Value operator+(Value a, T b)  { return apply(Op::Add, {a, beside(a, b)}); }
template <Operand T> Value operator-(Value a, T b)  { return apply(Op::Sub, {a, beside(a, b)}); }
template <Operand T> Value operator*(Value a, T b)  { return apply(Op::Mul, {a, beside(a, b)}); }
template <Operand T> Value operator/(Value a, T b)  { return apply(Op::Div, {a, beside(a, b)}); }
template <Operand T> Value operator%(Value a, T b)  { return apply(Op::Rem, {a, beside(a, b)}); }
template <Operand T> Value operator&(Value a, T b)  { return apply(Op::And, {a, beside(a, b)}); }
template <Operand T> Value operator|(Value a, T b)  { return apply(Op::Or, {a, beside(a, b)}); }
template <Operand T> Value operator^(Value a, T b)  { return apply(Op::Xor, {a, beside(a, b)}); }
template <Operand T> Value operator<<(Value a, T b) { return apply(Op::Shl, {a, beside(a, b)}); }
template <Operand T> Value operator>>(Value a, T b) { return apply(Op::Shr, {a, beside(a, b)}); }
template <Operand T> Value operator<(Value a, T b)  { return apply(Op::Less, {a, beside(a, b)}); }
template <Operand T> Value operator>(Value a, T b)  { return apply(Op::Less, {beside(a, b), a}); }
template <Operand T> Value operator<=(Value a, T b) { return apply(Op::LessEqual, {a, beside(a, b)}); }
template <Operand T> Value operator>=(Value a, T b) { return apply(Op::LessEqual, {beside(a, b), a}); }
template <Operand T> Value equal(Value a, T b)      { return apply(Op::Equal, {a, beside(a, b)}); }
template <Operand T> Value not_equal(Value a, T b)  { return apply(Op::NotEqual, {a, beside(a, b)}); }
// clang-format on

template <Operand T>
Value select(Value condition, T chosen, Value otherwise) {
  return apply(Op::Select, {condition, beside(otherwise, chosen), otherwise});
}

// a * b + c
template <Operand B, Operand C>
Value mul_add(Value a, B b, C c) {
  return is_float(a.dtype()) ? apply(Op::MulAdd, {a, beside(a, b), beside(a, c)}) : a * b + c;
}

Value operator-(Value x);
Value operator~(Value x);
Value abs(Value x);
Value is_nan(Value x);

Value convert(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
Value splat(Value x, int lanes);
Value shuffle(Value a, Value b, std::vector<int> picks);
Value take_lanes(Value x, int first, int count);
Value any(Value mask);
Value count(Value mask);

// Stream compaction: the chosen lanes of an i32 vector move to its front, in order, and the others
// are unspecified. On most CPUs that takes a table with a row for each mask, hence the fixed width.
inline constexpr int kCompressLanes = 8;
Value compress(Value x, Value chosen);

// Combines the lanes of x, a power of two of them, into a scalar by halving.
template <typename Combine>
Value fold_lanes(Value x, Combine combine) {
  while (x.lanes() > 1) {
    const int half = x.lanes() / 2;
    x = combine(take_lanes(x, 0, half), take_lanes(x, half, half));
  }
  return x;
}

// Swaps the rows and the lanes of a square of vectors.
Values transpose(Values rows);

}  // namespace fw::kernel
