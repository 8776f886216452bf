// Sums and products, in canonical form.
#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "sym/node.h"

namespace fw::sym {
namespace {

void add_term(Polynomial& sum, const Monomial& atoms, int64_t factor) {
  const auto term = sum.try_emplace(atoms, 0).first;
  term->second = checked_add(term->second, factor);
  if (term->second == 0) sum.erase(term);
}

void add_term(Polynomial& sum, Expr term) {
  Monomial atoms;
  int64_t factor = 1;
  for (const Expr part : term.kind() == Kind::Mul ? term.operands() : std::span(&term, 1)) {
    if (const auto constant = part.constant()) {
      factor = *constant;
    } else {
      atoms.push_back(part);
    }
  }
  add_term(sum, atoms, factor);
}

Expr add(Expr a, Expr b) {
  Polynomial sum = to_polynomial(a);
  for (const auto& [atoms, factor] : to_polynomial(b)) add_term(sum, atoms, factor);
  return to_expr(sum);
}

Expr multiply(Expr a, Expr b) {
  Polynomial sum;
  const Polynomial right = to_polynomial(b);
  for (const auto& [a_atoms, a_factor] : to_polynomial(a)) {
    for (const auto& [b_atoms, b_factor] : right) {
      Monomial atoms;
      std::ranges::merge(a_atoms, b_atoms, std::back_inserter(atoms), Order());
      add_term(sum, atoms, checked_mul(a_factor, b_factor));
    }
  }
  return to_expr(sum);
}

}  // namespace

bool MonomialOrder::operator()(const Monomial& a, const Monomial& b) const {
  if (a.size() != b.size()) return a.size() > b.size();
  return std::ranges::lexicographical_compare(a, b, Order());
}

Polynomial to_polynomial(Expr e) {
  Polynomial sum;
  for (const Expr term : e.kind() == Kind::Add ? e.operands() : std::span(&e, 1)) {
    add_term(sum, term);
  }
  return sum;
}

Expr to_expr(const Monomial& atoms, int64_t factor) {
  if (atoms.empty() || factor == 0) return factor;
  if (atoms.size() == 1 && factor == 1) return atoms.front();
  std::vector<Expr> operands;
  if (factor != 1) operands.emplace_back(factor);
  operands.insert(operands.end(), atoms.begin(), atoms.end());
  return intern({.kind = Kind::Mul, .operands = std::move(operands)});
}

Expr to_expr(const Polynomial& polynomial) {
  std::vector<Expr> terms;
  for (const auto& [atoms, factor] : polynomial) terms.push_back(to_expr(atoms, factor));
  if (terms.size() <= 1) return terms.empty() ? 0 : terms.front();
  return intern({.kind = Kind::Add, .operands = std::move(terms)});
}

std::optional<Linear> linear_in(Expr e, Expr atom) {
  Polynomial slope;
  Polynomial rest;
  for (const auto& [atoms, factor] : to_polynomial(e)) {
    Monomial others = atoms;
    const size_t power = std::erase(others, atom);
    if (power > 1) return std::nullopt;
    add_term(power == 1 ? slope : rest, others, factor);
  }
  return Linear{to_expr(slope), to_expr(rest)};
}

Primitive primitive_of(Expr e) {
  Polynomial terms = to_polynomial(e);
  Primitive result;
  if (const auto constant = terms.extract(Monomial())) result.shift = constant.mapped();
  if (terms.empty()) return result;

  int64_t divisor = 0;
  for (const auto& [atoms, factor] : terms) divisor = std::gcd(divisor, checked_mul(factor, -1));
  result.scale = terms.begin()->second < 0 ? -divisor : divisor;
  for (auto& [atoms, factor] : terms) factor /= result.scale;
  result.core = to_expr(terms);
  return result;
}

std::optional<Affine> as_affine(Expr e) {
  if (e.constant()) return std::nullopt;
  const auto [core, scale, shift] = primitive_of(e);
  if (core.kind() != Kind::Symbol || scale < 0) return std::nullopt;
  return Affine{core, scale, shift};
}

Expr operator+(Expr a, Expr b) {
  const auto x = a.constant();
  const auto y = b.constant();
  if (x && y) return checked_add(*x, *y);
  if (x == 0 || y == 0) return x == 0 ? b : a;
  return memoized(Kind::Add, a, b, add);
}

Expr operator*(Expr a, Expr b) {
  const auto x = a.constant();
  const auto y = b.constant();
  if (x && y) return checked_mul(*x, *y);
  if (x == 1 || y == 1) return x == 1 ? b : a;
  return memoized(Kind::Mul, a, b, multiply);
}

Expr operator-(Expr a) { return a * -1; }
Expr operator-(Expr a, Expr b) { return a + -b; }

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr factor : factors) result = result * factor;
  return result;
}

}  // namespace fw::sym
