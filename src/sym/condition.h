// Statements about symbolic integers. Like an Expr, a Condition is in a canonical form and
// interned: `a > b`, `b < a` and `2*a >= 2*b + 1` are one object. What the bounds of its symbols
// settle is settled when it is made.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "sym/expr.h"

namespace fw::sym {

class Condition {
 public:
  // True is All of nothing, and false is Any of nothing.
  enum class Kind : std::uint8_t { NotNegative, Zero, NotZero, All, Any };

  struct Node {
    Kind kind = Kind::All;
    Expr subject;                  // of the three comparisons
    std::vector<Condition> parts;  // of All and Any

    bool operator==(const Node&) const = default;
  };

  Condition() : Condition(true) {}
  explicit Condition(bool truth);
  explicit Condition(const Node& interned) : node_(&interned) {}

  [[nodiscard]] Kind kind() const { return node_->kind; }
  [[nodiscard]] Expr subject() const { return node_->subject; }
  [[nodiscard]] std::span<const Condition> parts() const { return node_->parts; }
  [[nodiscard]] bool is(bool truth) const { return *this == Condition(truth); }
  [[nodiscard]] const Node& node() const { return *node_; }

  bool operator==(const Condition&) const = default;

 private:
  const Node* node_;
};

Condition less(Expr a, Expr b);
Condition less_equal(Expr a, Expr b);
Condition equal(Expr a, Expr b);
Condition not_equal(Expr a, Expr b);
Condition within(Expr e, Interval range);

Condition operator!(Condition c);
Condition operator&(Condition a, Condition b);
Condition operator|(Condition a, Condition b);

// The same statement about other subjects.
Condition map_subjects(Condition c, const std::function<Expr(Expr)>& replace);
Condition substitute(Condition c, const Map<Expr>& replacements);
bool evaluate(Condition c, const Map<int64_t>& values);
std::vector<Expr> symbols(Condition c);

// 1 where it holds, and 0 elsewhere.
Expr indicator(Condition c);

// "n + 1 <= m", "all(n%4 == 0, any(k != 1, 2 <= m))", "true".
std::string to_string(Condition c);

}  // namespace fw::sym

template <>
struct std::hash<fw::sym::Condition> {
  size_t operator()(fw::sym::Condition c) const { return std::hash<const void*>()(&c.node()); }
};
