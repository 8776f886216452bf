// Inequalities, and the minima and maxima that they settle.
//
// To show that a polynomial is never negative, replace one atom at a time by the bound that makes
// the polynomial smallest, until only sizes with positive coefficients are left.
#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "sym/node.h"

namespace fw::sym {
namespace {

// Proofs branch at each minimum and maximum, so long polynomials are left undecided.
constexpr size_t kMostTerms = 16;
constexpr size_t kMostRemembered = size_t{1} << 16U;

bool nonnegative(Expr e);

bool atom_is_nonnegative(Expr atom) {
  const auto operands = atom.operands();
  switch (atom.kind()) {
    case Kind::Symbol: return atom.node().bounds.low >= 0;
    case Kind::Mod: return nonnegative(operands[1]);
    case Kind::Max: return std::ranges::any_of(operands, nonnegative);
    case Kind::FloorDiv:
    case Kind::Min: return std::ranges::all_of(operands, nonnegative);
    case Kind::Constant:
    case Kind::Add:
    case Kind::Mul: break;
  }
  return false;
}

// The largest value of `e` over its loop indices, if it grows with each of them.
Expr at_last_index(Expr e) {
  for (const Expr symbol : symbols(e)) {
    if (!is_index(symbol)) continue;
    if (const auto slope = coefficient(e, symbol); slope && nonnegative(*slope)) {
      e = substitute(e, {{symbol, extent(symbol) - 1}});
    }
  }
  return e;
}

// Whether `slope * atom + rest >= 0` follows from a bound on the atom.
bool follows_from_bound(Expr atom, const Linear& e) {
  const auto holds_at = [&](Expr value) { return nonnegative(e.slope * value + e.rest); };
  const bool rising = nonnegative(e.slope);
  if (!rising && !nonnegative(-e.slope)) return false;
  if (rising && atom_is_nonnegative(atom) && holds_at(0)) return true;

  const std::vector<Expr>& operands = atom.node().operands;
  switch (atom.kind()) {
    case Kind::Symbol: {
      if (is_index(atom)) return !rising && holds_at(operands[0] - 1);
      const Interval range = atom.node().bounds;
      if (rising) return range.has_low() && range.low != 0 && holds_at(range.low);
      return range.has_high() && holds_at(range.high);
    }
    case Kind::Mod: return !rising && nonnegative(operands[1]) && holds_at(operands[1] - 1);
    case Kind::Min:
    case Kind::Max:
      return rising == (atom.kind() == Kind::Max) ? std::ranges::any_of(operands, holds_at)
                                                  : std::ranges::all_of(operands, holds_at);
    case Kind::FloorDiv: {
      const Expr x = operands[0];
      const Expr divisor = operands[1];
      if (!nonnegative(divisor)) return false;
      if (const Expr last = at_last_index(x); !rising && last != x) return holds_at(last / divisor);
      // x - divisor < atom * divisor <= x
      return nonnegative(e.slope * (rising ? x - divisor + 1 : x) + e.rest * divisor);
    }
    case Kind::Constant:
    case Kind::Add:
    case Kind::Mul: break;
  }
  return false;
}

// That a size is not negative is already taken into account by its coefficient's sign.
bool has_useful_bounds(Expr atom) {
  const Interval range = atom.node().bounds;
  return !atom.node().operands.empty() || range.has_high() || (range.has_low() && range.low != 0);
}

// The more compound atom goes first: its bounds are in terms of simpler ones.
bool goes_first(Expr atom, Expr other) {
  const bool plain = atom.node().operands.empty();
  return plain == other.node().operands.empty() ? Order()(other, atom) : !plain;
}

bool search_for_proof(Expr e) {
  const Polynomial terms = to_polynomial(e);
  const bool evident = std::ranges::all_of(terms, [](const auto& term) {
    return term.second > 0 && std::ranges::all_of(term.first, atom_is_nonnegative);
  });
  if (evident || terms.size() > kMostTerms) return evident;

  std::optional<Expr> chosen;
  for (const auto& [atoms, factor] : terms) {
    for (const Expr atom : atoms) {
      if (!has_useful_bounds(atom)) continue;
      if (!chosen || goes_first(atom, *chosen)) chosen = atom;
    }
  }
  if (!chosen) return false;
  const auto linear = linear_in(e, *chosen);
  return linear && follows_from_bound(*chosen, *linear);
}

bool nonnegative(Expr e) {
  if (const auto constant = e.constant()) return *constant >= 0;
  thread_local std::unordered_map<Expr, bool> known;
  if (const auto answer = known.find(e); answer != known.end()) return answer->second;
  const bool proved = search_for_proof(e);
  if (known.size() >= kMostRemembered) known.clear();
  return known[e] = proved;
}

bool proves_gap(Expr low, Expr high, int64_t gap) {
  try {
    return nonnegative(high - low - gap);
  } catch (const InvalidInput&) {
    return false;  // the proof overflowed, which says nothing of the operands
  }
}

// max(0, max(0, n) - 1) is max(0, n - 1), as where a slice of a slice is clamped twice. Returns
// `outer` without the inner bound that `bound` makes idle.
std::optional<Expr> unclamped(Kind kind, Expr outer, Expr bound) {
  for (const auto& [atoms, factor] : to_polynomial(outer)) {
    if (factor != 1 || atoms.size() != 1 || atoms[0].kind() != kind) continue;
    const Expr rest = outer - atoms[0];
    for (const size_t i : {0, 1}) {
      const Expr idle = atoms[0].operands()[i] + rest;
      if (kind == Kind::Max ? proves_le(idle, bound) : proves_le(bound, idle))
        return atoms[0].operands()[1 - i] + rest;
    }
  }
  return std::nullopt;
}

Expr extremum(Kind kind, Expr a, Expr b) {
  if (const auto x = a.constant(), y = b.constant(); x && y) {
    return (*x < *y) == (kind == Kind::Min) ? a : b;
  }
  if (proves_le(a, b)) return kind == Kind::Min ? a : b;
  if (proves_le(b, a)) return kind == Kind::Min ? b : a;
  if (const auto simpler = b.constant() ? unclamped(kind, a, b) : std::nullopt)
    return extremum(kind, *simpler, b);
  if (const auto simpler = a.constant() ? unclamped(kind, b, a) : std::nullopt)
    return extremum(kind, a, *simpler);
  return intern({.kind = kind, .operands = {std::min(a, b, Order()), std::max(a, b, Order())}});
}

}  // namespace

bool proves_le(Expr a, Expr b) { return proves_gap(a, b, 0); }
bool proves_lt(Expr a, Expr b) { return proves_gap(a, b, 1); }

Expr min(Expr a, Expr b) {
  return memoized(Kind::Min, a, b, [](Expr x, Expr y) { return extremum(Kind::Min, x, y); });
}

Expr max(Expr a, Expr b) {
  return memoized(Kind::Max, a, b, [](Expr x, Expr y) { return extremum(Kind::Max, x, y); });
}

}  // namespace fw::sym
