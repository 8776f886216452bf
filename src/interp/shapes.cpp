#include "interp/shapes.h"

#include "graph/obligations.h"
#include "graph/type_rules.h"

namespace fw::interp {
namespace {

using graph::Node;
using graph::Type;
using graph::Value;
using sym::Condition;
using sym::Expr;

void refute(const Node& node, Condition needed, const Assignment& symbols) {
  if (!substitute(needed, symbols).is(false)) return;
  throw InvalidInput(expectation(node, to_string(needed)) + at_line(node.location));
}

}  // namespace

void read_symbols(const graph::Shape& pattern, const graph::Shape& shape, Assignment& symbols) {
  for (size_t axis = 0; axis < std::min(pattern.size(), shape.size()); ++axis) {
    if (const auto affine = as_affine(pattern[axis])) {
      symbols.emplace(affine->symbol, (shape[axis] - affine->shift) / affine->scale);
    }
  }
}

ShapePropagator::ShapePropagator(const graph::Graph& graph, std::vector<Type> inputs,
                                 Assignment symbols)
    : Walk(graph), symbols_(std::move(symbols)), specialized_(graph) {
  set_inputs(std::move(inputs));
}

Type ShapePropagator::compute(Value value) {
  const auto specialize = [&](Expr size) { return substitute(size, symbols_); };
  const Node& original = graph()[value];
  refute(original,
         original.op == graph::Op::Check ? original.attributes.condition : Condition(true),
         symbols_);

  Node& node = specialized_.nodes[value] = original;
  replace_sizes(node, specialize);
  for (const Value operand : node.operands) specialized_.nodes[operand].type = (*this)[operand];
  node.type = infer_type(specialized_, node);
  refute(node, obligation(specialized_, node), {});
  return node.type;
}

// Any type will do for a computed value: its readers will say if it does not suit them.
void ShapePropagator::admit(Value value, const Type& given) {
  const Node& node = graph()[value];
  Assignment learned = symbols_;
  read_symbols(node.type.shape, given.shape, learned);
  for (const auto& [symbol, size] : learned) {
    if (!within(size, bounds(symbol)).is(false)) continue;
    throw InvalidInput(fmt::format("%{}: expected {}, but {} is {}", value,
                                   to_string(bounds(symbol), symbol.name()), symbol, size));
  }
  if (node.op == graph::Op::Input) {
    Node expected = node;
    replace_sizes(expected, [&](Expr size) { return substitute(size, learned); });
    if (given != expected.type) {
      throw InvalidInput(fmt::format("%{}: got {}, expected {}", value, given, expected.type));
    }
  }
  symbols_ = std::move(learned);
}

}  // namespace fw::interp
