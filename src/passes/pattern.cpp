#include "passes/pattern.h"

#include <algorithm>
#include <cmath>

#include "passes/inspect.h"

namespace fw::passes {

using graph::Node;
using graph::Op;
using graph::Value;

Pattern::Pattern(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}
Pattern::Pattern(double number) : Pattern(Term{.is_splat = true, .number = number}) {}

Pattern variable() { return Pattern(Term{}); }
Pattern any_splat() { return Pattern(Term{.is_splat = true}); }

Pattern apply(Op op, std::vector<Pattern> operands) {
  return Pattern(Term{.op = op, .operands = std::move(operands)});
}

Pattern with_some(Op op, Pattern operand) {
  return Pattern(Term{.op = op, .arity = Term::Operands::Some, .operands = {std::move(operand)}});
}

Pattern with_some(graph::OpKind kind, Pattern operand) {
  return Pattern(
      Term{.kind = kind, .arity = Term::Operands::Some, .operands = {std::move(operand)}});
}

std::optional<graph::Scalar> element_for(double number, DType dtype) {
  if (is_float8(dtype)) return std::nullopt;
  if (is_float(dtype)) return graph::Scalar::from_real(dtype, number);
  if (!std::isfinite(number)) return std::nullopt;
  return graph::Scalar::from_bits(dtype, static_cast<int64_t>(number));
}

void Match::pin(const Pattern& variable, Value value) {
  bindings_.push_back(
      {variable.term(), skip_ == Skip::Nothing ? value : under_reshapes(*graph_, value), value});
}

bool Match::search(const Pattern& pattern, const std::function<bool(const Match&)>& guard) {
  return match_node(pattern, *root_, [&] { return !guard || guard(*this); });
}

std::optional<Value> Match::find(const Pattern& pattern) const {
  const auto binding = std::ranges::find(bindings_, pattern.term(), &Binding::term);
  return binding == bindings_.end() ? std::nullopt : std::optional(binding->value);
}

Value Match::as_read(const Pattern& pattern) const {
  return std::ranges::find(bindings_, pattern.term(), &Binding::term)->as_read;
}

bool Match::match(const Pattern& pattern, Value operand, const Rest& rest) {
  Value value = operand;
  const auto is_skipped = [&](Op op) {
    return (op == Op::Reshape && skip_ != Skip::Nothing) ||
           (op == Op::Broadcast && skip_ == Skip::ReshapesAndBroadcasts);
  };
  while (is_skipped((*graph_)[value].op)) value = (*graph_)[value].operands[0];
  if (const auto earlier = find(pattern)) return *earlier == value && rest();

  if (pattern->is_splat) {
    const auto element = splat_of(*graph_, value);
    if (!element ||
        (pattern->number && element != element_for(*pattern->number, element->dtype()))) {
      return false;
    }
  }
  bindings_.push_back({pattern.term(), value, operand});
  if (match_node(pattern, (*graph_)[value], rest)) return true;
  bindings_.pop_back();
  return false;
}

bool Match::match_node(const Pattern& pattern, const Node& node, const Rest& rest) {
  if (pattern->op.value_or(node.op) != node.op) return false;
  if (pattern->kind.value_or(kind(node.op)) != kind(node.op)) return false;
  if (pattern->accepts && !pattern->accepts(*graph_, node)) return false;
  if (!pattern->op && !pattern->kind) return rest();

  const std::vector<Value>& x = node.operands;
  if (pattern->arity == Term::Operands::Some) {
    return std::ranges::any_of(x,
                               [&](Value one) { return match(pattern->operands[0], one, rest); });
  }
  if (x.size() != pattern->operands.size()) return false;
  return match_from(0, pattern, x, rest) ||
         (is_commutative(node.op) && x[0] != x[1] && match_from(0, pattern, {x[1], x[0]}, rest));
}

bool Match::match_from(size_t i, const Pattern& pattern, const std::vector<Value>& operands,
                       const Rest& rest) {
  if (i == operands.size()) return rest();
  return match(pattern->operands[i], operands[i],
               [&] { return match_from(i + 1, pattern, operands, rest); });
}

}  // namespace fw::passes
