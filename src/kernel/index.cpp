// The part of the builder that turns symbolic indices into instructions and addresses.
#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "kernel/builder.h"

namespace fw::kernel {
namespace {

// No size has a name with a dot in it.
constexpr const char* kLaneName = ".lane";

bool is_lane(Expr e) { return e.kind() == sym::Kind::Symbol && e.name() == kLaneName; }

std::vector<Expr> terms_of(Expr e) {
  if (e.kind() != sym::Kind::Add) return {e};
  return {e.operands().begin(), e.operands().end()};
}

}  // namespace

Expr Lanes::index() const { return width == 1 ? Expr(0) : sym::index(kLaneName, width); }

Expr Builder::bind(Value value, Expr extent) {
  const Expr symbol = sym::index(fmt::format(".{}", symbol_count_++), extent);
  indices_.emplace(symbol, value);
  return symbol;
}

std::vector<Expr> Builder::unflatten(Expr flat, std::span<const Expr> extents) {
  std::vector<Expr> place(extents.size());
  for (size_t axis = extents.size(); axis-- > 0;) {
    if (extents[axis] == 1) continue;
    const bool outermost = sym::product(extents.first(axis)) == 1;
    place[axis] = bind(index(outermost ? flat : flat % extents[axis]), extents[axis]);
    flat = flat / extents[axis];
  }
  return place;
}

Value Builder::index(Expr e) {
  if (const auto known = indices_.find(e); known != indices_.end()) return known->second;
  const Value value = compute_index(e);
  indices_.emplace(e, value);
  return value;
}

Value Builder::compute_index(Expr e) {
  Values parts;
  for (const Expr operand : e.operands()) parts.push_back(index(operand));
  switch (e.kind()) {
    case sym::Kind::Constant: return bits(DType::I64, e.constant().value_or(0));
    case sym::Kind::Symbol:
      if (is_lane(e)) {
        const auto width = static_cast<int>(sym::extent(e).constant().value_or(1));
        return emit(Op::Ramp, {DType::I64, width}, {});
      }
      kernel_.sizes.push_back(e);
      return emit(Op::Size, {DType::I64}, {}, std::ssize(kernel_.sizes) - 1);
    case sym::Kind::Add:
    case sym::Kind::Mul: {
      // Outer loops first, so that each partial result leaves as many loops as it can.
      std::ranges::stable_sort(parts, {}, [&](Value part) { return depths_[part.id]; });
      Value result = parts.front();
      for (const Value part : std::span(parts).subspan(1)) {
        result = e.kind() == sym::Kind::Add ? result + part : result * part;
      }
      return result;
    }
    case sym::Kind::FloorDiv:
    case sym::Kind::Mod: return divide(e);
    case sym::Kind::Min: return select(parts[0] < parts[1], parts[0], parts[1]);
    case sym::Kind::Max: return select(parts[0] < parts[1], parts[1], parts[0]);
  }
  throw InternalError("an index of no known kind");
}

Value Builder::divide(Expr e) {
  const Expr dividend = e.operands()[0];
  const Expr divisor = e.operands()[1];
  const bool wants_quotient = e.kind() == sym::Kind::FloorDiv;
  const Value a = index(dividend);
  // The division may leave a loop that never runs, where the divisor is the size of an empty axis.
  const Value given = index(divisor);
  const Value b = divisor.constant() ? given : select(equal(given, 0), 1, given);

  if (sym::proves_le(0, dividend) && sym::proves_le(0, divisor)) {
    const Op op = wants_quotient ? Op::Div : Op::Rem;
    return bitcast(apply(op, {bitcast(a, DType::U64), bitcast(b, DType::U64)}), DType::I64);
  }
  const Value rest = a % b;
  const Value rounded_up = not_equal(rest, 0) & ((rest ^ b) < 0);
  if (wants_quotient) return a / b - convert(rounded_up, DType::I64);
  return select(rounded_up, rest + b, rest);
}

bool Builder::varies_by_lane(Expr e) const {
  return std::ranges::any_of(sym::symbols(e), [&](Expr symbol) {
    const auto bound = indices_.find(symbol);
    return is_lane(symbol) || (bound != indices_.end() && bound->second.lanes() > 1);
  });
}

// One step for each loop depth, and the constant last, where it becomes a displacement.
Value Builder::address(const Pointer& place) {
  std::map<size_t, Expr> by_depth;
  for (const Expr term : terms_of(place.offset)) {
    if (term == 0) continue;
    Expr& step = by_depth[term.constant() ? open_.size() : depths_[index(term).id]];
    step = step + term;
  }
  Value result = place.base;
  for (const auto& [depth, step] : by_depth) {
    const Value elements = index(step);
    const Type type{kAddress, std::max(result.lanes(), elements.lanes())};
    result = emit(Op::Advance, type, {result, elements}, size_of(place.dtype));
  }
  return result;
}

}  // namespace fw::kernel
