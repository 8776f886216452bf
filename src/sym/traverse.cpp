// Walks over an expression: searching, substituting, evaluating, bounding and printing.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/format.h"
#include "sym/node.h"

namespace fw::sym {
namespace {

void collect_symbols(Expr e, std::vector<Expr>& found) {
  if (e.kind() == Kind::Symbol && std::ranges::find(found, e) == found.end()) found.push_back(e);
  for (const Expr operand : e.operands()) collect_symbols(operand, found);
}

template <typename T>
T apply(Kind kind, T a, T b) {
  switch (kind) {
    case Kind::Add: return a + b;
    case Kind::Mul: return a * b;
    case Kind::FloorDiv: return a / b;
    case Kind::Mod: return a % b;
    case Kind::Min: return min(a, b);
    case Kind::Max: return max(a, b);
    case Kind::Constant:
    case Kind::Symbol: break;
  }
  throw InternalError("a constant or a symbol has no operands");
}

// As an operand of *, // or %.
std::string factor_text(Expr e) {
  const bool plain = e.kind() == Kind::Symbol || e.kind() == Kind::Min || e.kind() == Kind::Max ||
                     e.constant().value_or(-1) >= 0;
  return plain ? to_string(e) : fmt::format("({})", e);
}

std::string sum_text(Expr e) {
  std::string text;
  for (const auto& [atoms, factor] : to_polynomial(e)) {
    const bool first = text.empty();
    if (factor < 0) text += first ? "-" : " - ";
    if (factor > 0 && !first) text += " + ";

    const std::string magnitude = std::to_string(factor).substr(factor < 0 ? 1 : 0);
    std::vector<std::string> factors;
    if (magnitude != "1" || atoms.empty()) factors.push_back(magnitude);
    const bool alone = factors.empty() && atoms.size() == 1 && (factor > 0 || !first);
    for (const Expr atom : atoms) factors.push_back(alone ? to_string(atom) : factor_text(atom));
    text += fmt::format("{}", fmt::join(factors, "*"));
  }
  return text;
}

}  // namespace

std::vector<Expr> symbols(Expr e) {
  std::vector<Expr> found;
  collect_symbols(e, found);
  return found;
}

bool depends_on(Expr e, Expr symbol) {
  return e == symbol ||
         std::ranges::any_of(e.operands(), [&](Expr part) { return depends_on(part, symbol); });
}

Expr substitute(Expr e, const Map<Expr>& replacements) {
  if (e.operands().empty()) {
    const auto found = replacements.find(e);
    return found == replacements.end() ? e : found->second;
  }
  std::vector<Expr> operands;
  for (const Expr operand : e.operands()) operands.push_back(substitute(operand, replacements));
  return with_operands(e, operands);
}

Expr with_operands(Expr e, std::span<const Expr> operands) {
  if (std::ranges::equal(operands, e.operands())) return e;
  Expr result = operands.front();
  for (const Expr operand : operands.subspan(1)) result = apply(e.kind(), result, operand);
  return result;
}

Interval bounds(Expr e, const std::function<Interval(Expr, Interval)>& narrow) {
  if (const auto constant = e.constant()) return Interval::of(*constant);
  std::optional<Interval> range;
  const auto operands = e.operands();
  for (size_t i = 0; i < operands.size(); ++i) {
    Interval part = bounds(operands[i], narrow);
    if (e.kind() == Kind::Mul && i + 1 < operands.size() && operands[i + 1] == operands[i]) {
      part = square(part);
      ++i;
    }
    range = range ? apply(e.kind(), *range, part) : part;
  }
  if (!range) range = e.node().bounds;
  return narrow ? narrow(e, *range) : *range;
}

int64_t evaluate(Expr e, const Map<int64_t>& values) {
  Map<Expr> replacements;
  for (const Expr symbol : symbols(e)) {
    const auto found = values.find(symbol);
    if (found == values.end()) throw InvalidInput(fmt::format("the size {} has no value", symbol));
    replacements.emplace(symbol, found->second);
  }
  return substitute(e, replacements).node().value;
}

std::optional<Expr> coefficient(Expr e, Expr symbol) {
  const auto linear = linear_in(e, symbol);
  if (!linear || depends_on(linear->slope, symbol) || depends_on(linear->rest, symbol)) {
    return std::nullopt;
  }
  return linear->slope;
}

std::string to_string(Expr e) {
  const auto operands = e.operands();
  switch (e.kind()) {
    case Kind::Constant: return std::to_string(e.node().value);
    case Kind::Symbol: return e.name();
    case Kind::Add:
    case Kind::Mul: return sum_text(e);
    case Kind::FloorDiv: return factor_text(operands[0]) + "//" + factor_text(operands[1]);
    case Kind::Mod: return factor_text(operands[0]) + "%" + factor_text(operands[1]);
    case Kind::Min: return fmt::format("min({}, {})", operands[0], operands[1]);
    case Kind::Max: return fmt::format("max({}, {})", operands[0], operands[1]);
  }
  throw InternalError("an expression of no known kind");
}

}  // namespace fw::sym
