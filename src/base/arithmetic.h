// Integer arithmetic on sizes: division rounds down, as in Python, and overflow is an error.
#pragma once

#include <cstdint>

#include "base/error.h"

namespace fw {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw InvalidInput("a size overflows 64 bits");
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw InvalidInput("a size overflows 64 bits");
  return product;
}

// Dividing by zero gives zero. Index formulas divide by sizes, and must stay harmless for the
// empty tensors whose elements they never visit.
inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

// a - floor_div(a, b) * b
inline int64_t floor_mod(int64_t a, int64_t b) {
  if (b == 0) return a;
  if (b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline int64_t ceil_div(int64_t a, int64_t b) { return floor_div(checked_add(a, b - 1), b); }
inline int64_t round_up(int64_t a, int64_t b) { return checked_mul(ceil_div(a, b), b); }

}  // namespace fw
