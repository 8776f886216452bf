// How an Expr is stored, and its view as a polynomial. Private to this folder.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sym/expr.h"

namespace fw::sym {

struct Node {
  Kind kind = Kind::Constant;
  int64_t value = 0;
  std::string name;
  Interval bounds;             // of a symbol
  std::vector<Expr> operands;  // for an index symbol, its extent
  size_t hash = 0;

  bool operator==(const Node&) const = default;
};

// Nodes live as long as the process.
Expr intern(Node node);

// The result of an operation, from `compute` unless this thread has lately asked for the same. A
// model's layers repeat their arithmetic on sizes, which is most of the time that lowering takes.
Expr memoized(Kind operation, Expr a, Expr b, Expr (*compute)(Expr, Expr));

// A product of atoms, sorted, with repeats for powers.
using Monomial = std::vector<Expr>;

// Highest degree first, so that the constant term comes last.
struct MonomialOrder {
  bool operator()(const Monomial& a, const Monomial& b) const;
};

// No coefficient is zero.
using Polynomial = std::map<Monomial, int64_t, MonomialOrder>;

Polynomial to_polynomial(Expr e);
Expr to_expr(const Polynomial& polynomial);
Expr to_expr(const Monomial& atoms, int64_t factor);

// `e == slope * atom + rest`, where `atom` is a factor of no term of either.
struct Linear {
  Expr slope;
  Expr rest;
};
std::optional<Linear> linear_in(Expr e, Expr atom);

// `e == scale * core + shift`, where the core has no constant term, no factor common to its terms,
// and a positive first term. A constant's core is 0.
struct Primitive {
  Expr core;
  int64_t scale = 1;
  int64_t shift = 0;
};
Primitive primitive_of(Expr e);

// `dividend == quotient * divisor + rest`
struct Split {
  Expr quotient;
  Expr rest;
};
// Takes out the multiples of the divisor that can be seen, as long as that shortens the rest.
Split split(Expr dividend, Expr divisor);

}  // namespace fw::sym
