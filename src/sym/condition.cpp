#include "sym/condition.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/format.h"
#include "sym/node.h"

namespace fw::sym {
namespace {

using enum Condition::Kind;

// By structure, like the order of expressions.
struct ConditionOrder {
  bool operator()(Condition a, Condition b) const { return a != b && (*this)(a.node(), b.node()); }

  bool operator()(const Condition::Node& a, const Condition::Node& b) const {
    if (a.kind != b.kind) return a.kind < b.kind;
    if (a.subject != b.subject) return Order()(a.subject, b.subject);
    return std::ranges::lexicographical_compare(a.parts, b.parts, *this);
  }
};

Condition intern(Condition::Node node) {
  // Never destroyed: other threads may still be compiling when the process exits.
  static auto* const nodes = new std::set<Condition::Node, ConditionOrder>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return Condition(*nodes->insert(std::move(node)).first);
}

bool is_junction(Condition c) { return c.kind() == All || c.kind() == Any; }

Condition not_negative(Expr e) {
  const Interval range = bounds(e);
  if (range.low >= 0 || proves_le(0, e)) return Condition(true);
  if (range.high < 0 || proves_lt(e, 0)) return Condition(false);
  const auto [core, scale, shift] = primitive_of(e);
  return intern({NotNegative, (scale < 0 ? -core : core) + floor_div(shift, std::abs(scale))});
}

Condition zero(Expr e) {
  const auto [core, scale, shift] = primitive_of(e);
  if (floor_mod(shift, scale) != 0) return Condition(false);
  const Expr subject = core + floor_div(shift, scale);
  const Condition at_least = not_negative(subject);
  const Condition at_most = not_negative(-subject);
  if (at_least.is(false) || at_most.is(false)) return Condition(false);
  return at_least.is(true) && at_most.is(true) ? Condition(true) : intern({Zero, subject});
}

Condition join(Condition::Kind kind, std::span<const Condition> operands) {
  const Condition decisive(kind == Any);
  std::set<Condition, ConditionOrder> parts;
  for (const Condition& operand : operands) {
    for (const Condition part : operand.kind() == kind ? operand.parts() : std::span(&operand, 1)) {
      if (part == decisive || (!is_junction(part) && parts.contains(!part))) return decisive;
      parts.insert(part);
    }
  }
  return parts.size() == 1 ? *parts.begin() : intern({kind, 0, {parts.begin(), parts.end()}});
}

template <typename Function>
auto map_parts(Condition c, const Function& function) {
  std::vector<std::invoke_result_t<Function, Condition>> results;
  for (const Condition part : c.parts()) results.push_back(function(part));
  return results;
}

// Each term stands on the side where it is positive.
std::string comparison_text(Expr subject, Condition::Kind kind) {
  Polynomial positive = to_polynomial(subject);
  std::erase_if(positive, [](const auto& term) { return term.second < 0; });
  const Expr more = to_expr(positive);
  const Expr fewer = more - subject;
  if (kind == NotNegative) return fmt::format("{} <= {}", fewer, more);
  return fmt::format("{} {} {}", more, kind == Zero ? "==" : "!=", fewer);
}

}  // namespace

Condition::Condition(bool truth) {
  static const Condition always = intern({All});
  static const Condition never = intern({Any});
  node_ = (truth ? always : never).node_;
}

Condition less(Expr a, Expr b) { return not_negative(b - a - 1); }
Condition less_equal(Expr a, Expr b) { return not_negative(b - a); }
Condition equal(Expr a, Expr b) { return a == b ? Condition(true) : zero(a - b); }
Condition not_equal(Expr a, Expr b) { return !equal(a, b); }

Condition within(Expr e, Interval range) {
  return (range.has_low() ? less_equal(range.low, e) : Condition(true)) &
         (range.has_high() ? less_equal(e, range.high) : Condition(true));
}

Condition operator!(Condition c) {
  if (c.kind() == NotNegative) return less(c.subject(), 0);
  if (!is_junction(c)) return intern({c.kind() == Zero ? NotZero : Zero, c.subject()});
  return join(c.kind() == All ? Any : All, map_parts(c, [](Condition part) { return !part; }));
}

Condition operator&(Condition a, Condition b) { return join(All, {{a, b}}); }
Condition operator|(Condition a, Condition b) { return join(Any, {{a, b}}); }

Condition map_subjects(Condition c, const std::function<Expr(Expr)>& replace) {
  if (is_junction(c)) {
    return join(c.kind(), map_parts(c, [&](Condition p) { return map_subjects(p, replace); }));
  }
  const Expr subject = replace(c.subject());
  if (subject == c.subject()) return c;
  if (c.kind() == NotNegative) return not_negative(subject);
  return c.kind() == Zero ? zero(subject) : !zero(subject);
}

Condition substitute(Condition c, const Map<Expr>& replacements) {
  return map_subjects(c, [&](Expr e) { return substitute(e, replacements); });
}

bool evaluate(Condition c, const Map<int64_t>& values) {
  return map_subjects(c, [&](Expr e) { return evaluate(e, values); }).is(true);
}

std::vector<Expr> symbols(Condition c) {
  std::vector<Expr> found;
  map_subjects(c, [&](Expr subject) {
    for (const Expr symbol : symbols(subject)) {
      if (std::ranges::count(found, symbol) == 0) found.push_back(symbol);
    }
    return subject;
  });
  return found;
}

Expr indicator(Condition c) {
  const Expr e = c.subject();
  if (c.kind() == NotNegative) return min(max(e + 1, 0), 1);
  if (c.kind() == NotZero) return min(max(e, -e), 1);
  if (c.kind() == Zero) return 1 - indicator(!c);
  Expr result = c.kind() == All ? 1 : 0;
  for (const Expr part : map_parts(c, indicator)) {
    result = c.kind() == All ? min(result, part) : max(result, part);
  }
  return result;
}

std::string to_string(Condition c) {
  if (!is_junction(c)) return comparison_text(c.subject(), c.kind());
  if (c.parts().empty()) return c.kind() == All ? "true" : "false";
  return fmt::format("{}({})", c.kind() == All ? "all" : "any", fmt::join(c.parts(), ", "));
}

}  // namespace fw::sym
