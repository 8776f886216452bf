// How an Expr is stored, and its view as a polynomial. Private to this folder.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sym/expr.h"

namespace fw::sym {

enum class Range : std::uint8_t { Any, Size, Index };

struct Node {
  Kind kind = Kind::Constant;
  int64_t value = 0;
  std::string name;
  Range range = Range::Any;
  std::vector<Expr> operands;  // for an index symbol, its extent
  size_t hash = 0;

  bool operator==(const Node&) const = default;
};

// Nodes live as long as the process.
Expr intern(Node node);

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

}  // namespace fw::sym
