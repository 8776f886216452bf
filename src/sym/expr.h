// Symbolic integers: sizes, strides and indices.
//
// An Expr is a polynomial over atoms (symbols, floor divisions, remainders, minima and maxima), in
// a canonical form and interned, so that == compares two pointers. Equal Exprs are equal in value;
// unequal ones may be too.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sym/interval.h"

namespace fw::sym {

enum class Kind : std::uint8_t { Constant, Symbol, Add, Mul, FloorDiv, Mod, Min, Max };

struct Node;

class Expr {
 public:
  Expr() : Expr(0) {}
  Expr(int64_t value);  // NOLINT(google-explicit-constructor): integers are expressions
  explicit Expr(const Node& node) : node_(&node) {}

  [[nodiscard]] Kind kind() const;
  // Add and Mul have two or more operands, the constant last in a sum and first in a product.
  // FloorDiv, Mod, Min and Max have two.
  [[nodiscard]] std::span<const Expr> operands() const;
  [[nodiscard]] std::optional<int64_t> constant() const;
  [[nodiscard]] const std::string& name() const;  // of a symbol
  [[nodiscard]] size_t hash() const;
  [[nodiscard]] const Node& node() const { return *node_; }

  bool operator==(const Expr&) const = default;

 private:
  const Node* node_;
};

// An order by structure, not by value, and the same in every process.
struct Order {
  bool operator()(Expr a, Expr b) const;
};

template <typename T>
using Map = std::map<Expr, T, Order>;

// A symbol is its name together with what is known of its range.
Expr symbol(const std::string& name, Interval bounds);
Expr size(const std::string& name);                // 0 or more
Expr integer(const std::string& name);             // of any sign
Expr index(const std::string& name, Expr extent);  // from 0 to extent - 1
Expr extent(Expr index);
bool is_index(Expr e);

// Division rounds down, and overflow throws InvalidInput. Simplifications and proofs take every
// divisor to be nonzero: where one is zero, the value is unspecified.
Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator-(Expr a);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator%(Expr a, Expr b);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
Expr ceil_div(Expr a, Expr b);
Expr round_up(Expr a, Expr b);
Expr product(std::span<const Expr> factors);

// True only if it holds for every value of the symbols; false also means "unknown".
bool proves_le(Expr a, Expr b);
bool proves_lt(Expr a, Expr b);

// By interval arithmetic on the bounds of its symbols. `narrow` may tighten the range of any part.
Interval bounds(Expr e, const std::function<Interval(Expr, Interval)>& narrow = nullptr);

// In order of first appearance.
std::vector<Expr> symbols(Expr e);
bool depends_on(Expr e, Expr symbol);

Expr substitute(Expr e, const Map<Expr>& replacements);
// Throws InvalidInput if a symbol has no value.
int64_t evaluate(Expr e, const Map<int64_t>& values);

// The c in `e == c * symbol + rest`, if neither c nor rest depends on the symbol.
std::optional<Expr> coefficient(Expr e, Expr symbol);

// `scale * symbol + shift`, with a positive scale: a size from which its symbol can be read off.
struct Affine {
  Expr symbol;
  int64_t scale = 1;
  int64_t shift = 0;
};
std::optional<Affine> as_affine(Expr e);

// An expression of the same kind, over other operands.
Expr with_operands(Expr e, std::span<const Expr> operands);

// Undoes the splitting of an index into digits: `x // d * d + x % d` becomes `x`.
Expr join_digits(Expr e);

// Python's syntax: "2*n + (m + 1)//4 - min(n, 3)".
std::string to_string(Expr e);

}  // namespace fw::sym

template <>
struct std::hash<fw::sym::Expr> {
  size_t operator()(fw::sym::Expr e) const { return e.hash(); }
};
