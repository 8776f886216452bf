// Floor division and remainder. These rules are what turns a chain of reshapes back into a plain
// strided index.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "base/arithmetic.h"
#include "sym/node.h"

namespace fw::sym {

Split split(Expr dividend, Expr divisor) {
  const Polynomial terms = to_polynomial(divisor);
  const auto& [lead_atoms, lead_factor] = *terms.begin();
  Split result{0, dividend};
  for (const auto& [atoms, factor] : to_polynomial(dividend)) {
    if (floor_mod(factor, lead_factor) != 0) continue;
    if (!std::ranges::includes(atoms, lead_atoms, Order())) continue;
    Monomial others;
    std::ranges::set_difference(atoms, lead_atoms, std::back_inserter(others), Order());
    const Expr multiple = to_expr(others, floor_div(factor, lead_factor));
    const Expr rest = result.rest - multiple * divisor;
    if (to_polynomial(rest).size() < to_polynomial(result.rest).size()) {
      result = {result.quotient + multiple, rest};
    }
  }
  return result;
}

namespace {

bool proves_digit(Expr e, Expr base) { return proves_le(0, e) && proves_lt(e, base); }

// dividend == high * unit + low and divisor == count * unit, with 0 <= low < unit. The low digit
// then has no say in the quotient.
struct Digits {
  Expr high;
  Expr low;
  Expr unit;
  Expr count;
};

std::optional<Digits> common_unit(Expr dividend, Expr divisor) {
  const Polynomial terms = to_polynomial(divisor);
  if (terms.size() != 1 || !proves_le(0, divisor)) return std::nullopt;
  const auto& [divisor_atoms, divisor_factor] = *terms.begin();
  for (const auto& [atoms, factor] : to_polynomial(dividend)) {
    Monomial shared;
    std::ranges::set_intersection(atoms, divisor_atoms, std::back_inserter(shared), Order());
    const Expr unit = to_expr(shared, std::gcd(floor_mod(factor, divisor_factor), divisor_factor));
    if (unit == 1 || unit == divisor || !proves_le(0, unit)) continue;
    const auto [high, low] = split(dividend, unit);
    if (low == 0 || proves_digit(low, unit)) {
      return Digits{high, low, unit, split(divisor, unit).quotient};
    }
  }
  return std::nullopt;
}

Expr divide(Expr a, Expr b) {
  const auto divisor = b.constant();
  if (const auto dividend = a.constant(); dividend && divisor) {
    return floor_div(*dividend, *divisor);
  }
  if (divisor == 0) return 0;
  if (divisor && *divisor < 0) return -a / -b;

  const auto [quotient, rest] = split(a, b);
  if (rest == 0 || proves_digit(rest, b)) return quotient;
  if (divisor && rest.constant()) return quotient + rest / b;
  if (rest == -1 && proves_le(0, b)) return quotient - 1;
  if (rest.kind() == Kind::FloorDiv && proves_le(0, b)) {
    return quotient + rest.operands()[0] / (rest.operands()[1] * b);
  }
  if (const auto digits = common_unit(rest, b)) return quotient + digits->high / digits->count;
  return quotient + intern({.kind = Kind::FloorDiv, .operands = {rest, b}});
}

Expr reduce(Expr a, Expr b) {
  const auto divisor = b.constant();
  if (divisor == 0) return a;
  const Expr rest = split(a, b).rest;
  if (const auto dividend = rest.constant(); dividend && divisor) {
    return floor_mod(*dividend, *divisor);
  }
  if (rest == 0 || proves_digit(rest, b)) return rest;
  if (rest.kind() == Kind::Min || rest.kind() == Kind::Max) {
    const Expr either = rest.operands()[0] % b;
    if (either == rest.operands()[1] % b) return either;
  }
  if (rest.kind() == Kind::Mod && split(rest.operands()[1], b).rest == 0) {
    return rest.operands()[0] % b;
  }
  if (const auto digits = common_unit(rest, b)) {
    return digits->high % digits->count * digits->unit + digits->low;
  }
  return intern({.kind = Kind::Mod, .operands = {rest, b}});
}

}  // namespace

Expr operator/(Expr a, Expr b) { return memoized(Kind::FloorDiv, a, b, divide); }
Expr operator%(Expr a, Expr b) { return memoized(Kind::Mod, a, b, reduce); }

Expr ceil_div(Expr a, Expr b) { return (a + b - 1) / b; }
Expr round_up(Expr a, Expr b) { return ceil_div(a, b) * b; }

Expr join_digits(Expr e) {
  const Polynomial terms = to_polynomial(e);
  for (const auto& [atoms, factor] : terms) {
    for (const Expr atom : atoms) {
      const auto linear = atom.kind() == Kind::Mod ? linear_in(e, atom) : std::nullopt;
      if (!linear) continue;
      const Expr x = atom.operands()[0];
      const Expr base = atom.operands()[1];
      // Spelling the remainder out pays only if the quotient that it brings in cancels.
      const Polynomial quotient = to_polynomial(linear->slope * (x / base) * base);
      const bool cancels = std::ranges::any_of(quotient, [&](const auto& term) {
        const auto twin = terms.find(term.first);
        return twin != terms.end() && twin->second == term.second &&
               std::ranges::count(term.first, Kind::FloorDiv, &Expr::kind) > 0;
      });
      if (cancels) return join_digits(linear->slope * x + linear->rest - to_expr(quotient));
    }
  }
  return e;
}

}  // namespace fw::sym
