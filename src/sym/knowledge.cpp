#include "sym/knowledge.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "sym/node.h"

namespace fw::sym {
namespace {

using enum Condition::Kind;

Truth opposite(Truth truth) {
  if (truth == Truth::Unknown) return truth;
  return truth == Truth::True ? Truth::False : Truth::True;
}

bool is_atom(Expr e) { return !e.constant() && e.kind() != Kind::Add && e.kind() != Kind::Mul; }

bool shares_a_term(Expr a, Expr b) {
  const Polynomial terms = to_polynomial(b);
  return std::ranges::any_of(to_polynomial(a), [&](const auto& term) {
    return !term.first.empty() && terms.contains(term.first);
  });
}

}  // namespace

void Knowledge::introduce(Expr symbol) {
  if (std::ranges::count(symbols_, symbol) == 0) symbols_.push_back(symbol);
}

ptrdiff_t Knowledge::lateness(Expr e) const {
  ptrdiff_t latest = -1;
  for (const Expr symbol : symbols(e)) {
    latest = std::max(latest, std::ranges::find(symbols_, symbol) - symbols_.begin());
  }
  return latest;
}

Interval Knowledge::range(Expr e) const {
  return bounds(e, [&](Expr part, Interval found) {
    const auto [core, scale, shift] = primitive_of(part);
    const auto known = ranges_.find(core);
    if (known == ranges_.end()) return found;
    const Interval both =
        intersect(found, known->second * Interval::of(scale) + Interval::of(shift));
    return both.is_empty() ? found : both;  // only if the facts cannot all hold
  });
}

// `e` is not negative if it is at least a known inequality's slack.
bool Knowledge::proves_not_negative(Expr e, int facts_to_spend) const {
  if (range(e).low >= 0 || proves_le(0, e)) return true;
  return facts_to_spend > 0 && std::ranges::any_of(ranges_, [&](const auto& entry) {
           const auto& [core, known] = entry;
           if (!shares_a_term(e, core)) return false;
           const Expr quotient = split(e, core).quotient;
           const int64_t times = std::max<int64_t>(std::abs(quotient.constant().value_or(1)), 1);
           const auto follows_from = [&](Expr slack) {
             return proves_not_negative(e - slack * times, facts_to_spend - 1);
           };
           return (known.has_low() && follows_from(core - known.low)) ||
                  (known.has_high() && follows_from(known.high - core));
         });
}

Expr Knowledge::simplify(Expr e) const {
  std::vector<Expr> operands;
  for (const Expr operand : e.operands()) operands.push_back(simplify(operand));
  const Expr rebuilt = with_operands(e, operands);
  const Expr result = is_atom(rebuilt) ? simplify_atom(rebuilt) : join_quotients(rebuilt);
  const Interval values = range(result);
  return values.low == values.high ? values.low : result;
}

Expr Knowledge::simplify_atom(Expr atom) const {
  if (const auto found = replacements_.find(atom); found != replacements_.end()) {
    return found->second;
  }
  if (atom.kind() == Kind::Symbol) return atom;
  const Expr a = atom.operands()[0];
  const Expr b = atom.operands()[1];
  if (atom.kind() == Kind::Min || atom.kind() == Kind::Max) {
    if (proves_not_negative(b - a)) return atom.kind() == Kind::Min ? a : b;
    if (proves_not_negative(a - b)) return atom.kind() == Kind::Min ? b : a;
    return atom;
  }
  if (proves_not_negative(a) && proves_not_negative(b - a - 1)) {
    return atom.kind() == Kind::Mod ? a : 0;
  }
  if (atom.kind() == Kind::FloorDiv) return atom;

  // Each known multiple is spelled as a product, for the rules of division to see.
  Expr spelled = a;
  for (const auto& [subject, modulus, rest] : congruences_) {
    const auto [times, others] = split(spelled, subject);
    const Expr candidate = times * (subject / modulus * modulus + rest) + others;
    if ((times * modulus) % b == 0) spelled = candidate;
  }
  return (spelled % b).constant() ? spelled % b : atom;
}

// `x // d * d` is x less its remainder.
Expr Knowledge::join_quotients(Expr e) const {
  for (const auto& [subject, modulus, rest] : congruences_) {
    const Expr quotient = subject / modulus;
    const auto linear = is_atom(quotient) ? linear_in(e, quotient) : std::nullopt;
    if (!linear) continue;
    const auto [times, left_over] = split(linear->slope, modulus);
    if (left_over == 0) e = times * (subject - rest) + linear->rest;
  }
  return e;
}

Truth Knowledge::decide(Condition question) const {
  try {
    return decide_simplified(map_subjects(question, [&](Expr e) { return simplify(e); }));
  } catch (const InvalidInput&) {
    return Truth::Unknown;  // the proof overflowed, which says nothing of the question
  }
}

Truth Knowledge::decide_simplified(Condition question) const {
  if (std::ranges::count(open_, question) > 0) return Truth::True;
  if (std::ranges::count(open_, !question) > 0) return Truth::False;
  const Expr e = question.subject();
  switch (question.kind()) {
    case NotNegative:
      if (proves_not_negative(e)) return Truth::True;
      return proves_not_negative(-e - 1) ? Truth::False : Truth::Unknown;
    case Zero:
      if (proves_not_negative(e - 1) || proves_not_negative(-e - 1)) return Truth::False;
      return proves_not_negative(e) && proves_not_negative(-e) ? Truth::True : Truth::Unknown;
    case NotZero: return opposite(decide_simplified(!question));
    case All:
    case Any: break;
  }
  const Truth decisive = question.kind() == Any ? Truth::True : Truth::False;
  Truth result = opposite(decisive);
  for (const Condition part : question.parts()) {
    const Truth truth = decide_simplified(part);
    if (truth == decisive) return decisive;
    if (truth == Truth::Unknown) result = truth;
  }
  return result;
}

bool Knowledge::learn(Condition fact) {
  for (const Expr symbol : symbols(fact)) introduce(symbol);
  fact = map_subjects(fact, [&](Expr e) { return simplify(e); });
  if (const Truth truth = decide_simplified(fact); truth != Truth::Unknown) {
    return truth == Truth::True;
  }
  const Primitive subject = primitive_of(fact.subject());
  switch (fact.kind()) {
    case NotNegative:
      return restrict(subject.core, subject.scale > 0 ? Interval{.low = -subject.shift}
                                                      : Interval{.high = subject.shift});
    case Zero: return restrict(subject.core, Interval::of(-subject.shift));
    case All: return std::ranges::all_of(fact.parts(), [&](Condition p) { return learn(p); });
    case NotZero:
    case Any: break;
  }
  open_.push_back(fact);
  return reconsider_open_facts();
}

bool Knowledge::restrict(Expr core, Interval allowed) {
  const Interval narrowed = intersect(range(core), allowed);
  if (narrowed.is_empty()) return false;
  ranges_[core] = narrowed;
  if (narrowed.low == narrowed.high && !learn_zero(core - narrowed.low)) return false;
  return reconsider_open_facts();
}

// Solves for an atom, if there is one that is later than the rest.
bool Knowledge::learn_zero(Expr e) {
  for (const auto& [atoms, factor] : to_polynomial(e)) {
    if (atoms.size() != 1 || std::abs(factor) != 1) continue;
    const Expr value = atoms[0] - e * factor;
    if (lateness(value) < lateness(atoms[0])) return replace(atoms[0], value);
  }
  return true;
}

bool Knowledge::replace(Expr atom, Expr value) {
  // What was known of the atom must now be learned of its value.
  std::vector<Condition> stale = {within(value, bounds(atom))};
  for (const auto& [core, known] : ranges_) {
    if (depends_on(core, atom)) stale.push_back(within(core, known));
  }
  std::erase_if(ranges_, [&](const auto& entry) { return depends_on(entry.first, atom); });
  std::erase_if(replacements_, [&](const auto& entry) {
    const bool is_stale = depends_on(entry.first, atom);
    if (is_stale) stale.push_back(equal(entry.first, entry.second));
    return is_stale;
  });
  std::erase_if(congruences_, [&](const Congruence& c) {
    return depends_on(c.subject, atom) || depends_on(c.modulus, atom);
  });

  replacements_.emplace(atom, value);
  for (auto& [other, replacement] : replacements_) replacement = simplify(replacement);
  if (atom.kind() == Kind::Mod && value.constant()) {
    congruences_.push_back({atom.operands()[0], atom.operands()[1], value});
  }
  return std::ranges::all_of(stale, [&](Condition fact) { return learn(fact); });
}

// An inequation at the end of a range moves that end, and the last alternative left must hold.
bool Knowledge::reconsider_open_facts() {
  std::vector<Condition> narrowed;
  for (Condition fact : std::exchange(open_, {})) {
    fact = map_subjects(fact, [&](Expr e) { return simplify(e); });
    if (fact.kind() == NotZero && proves_not_negative(fact.subject())) {
      fact = less(0, fact.subject());
    } else if (fact.kind() == NotZero && proves_not_negative(-fact.subject())) {
      fact = less(fact.subject(), 0);
    } else if (fact.kind() == Any) {
      Condition possible(false);
      for (const Condition part : fact.parts()) {
        if (decide_simplified(part) != Truth::False) possible = possible | part;
      }
      fact = possible;
    }
    const bool stays_open = fact.kind() == NotZero || (fact.kind() == Any && !fact.is(false));
    (stays_open ? open_ : narrowed).push_back(fact);
  }
  return std::ranges::all_of(narrowed, [&](Condition fact) { return learn(fact); });
}

}  // namespace fw::sym
