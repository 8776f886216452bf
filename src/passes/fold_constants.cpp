#include "passes/fold_constants.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "interp/interpreter.h"
#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;
using interp::Tensor;

// Bounds the time spent in the interpreter and the bytes that a program carries.
constexpr int64_t kMaxElements = 1024;

using Known = std::unordered_map<Value, Tensor>;

bool is_splat(const Tensor& known) { return known.shape.empty(); }

bool is_small(const graph::Type& type) {
  return type.is_static() && sym::proves_le(type.elements(), kMaxElements);
}

Tensor compress(Tensor tensor) {
  if (tensor.size() == 0) return tensor;
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (tensor[i] != tensor[0]) return tensor;
  }
  return Tensor::of(tensor[0]);
}

Tensor expand(const Tensor& known, const graph::Type& type) {
  if (!is_splat(known)) return known;
  Tensor tensor = Tensor::zeros(type.dtype, interp::evaluate(type.shape, {}));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, known[0]);
  return tensor;
}

Tensor evaluate(const Node& node, const std::vector<Tensor>& operands) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(operands.size());
  for (const Tensor& operand : operands) pointers.push_back(&operand);
  return interp::evaluate(node, pointers, {});
}

std::optional<Tensor> value_of(const Node& node, const Graph& graph, const Known& known) {
  if (node.op == Op::Input || node.op == Op::Result || is_statement(node.op)) return std::nullopt;
  if (!std::ranges::all_of(node.operands, [&](Value x) { return known.contains(x); })) {
    return std::nullopt;
  }
  std::vector<Tensor> operands;
  operands.reserve(node.operands.size());
  for (const Value x : node.operands) operands.push_back(known.at(x));

  if (std::ranges::all_of(operands, is_splat)) {
    if (kind(node.op) == OpKind::View) return operands[0];
    if (is_elementwise(node.op)) return evaluate({node.op, graph::Type{node.type.dtype}}, operands);
  }
  const auto is_constant = [](sym::Expr size) { return size.constant().has_value(); };
  if (!is_small(node.type) || !std::ranges::all_of(node.attributes.sizes, is_constant)) {
    return std::nullopt;
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const graph::Type& type = graph[node.operands[i]].type;
    if (!is_small(type)) return std::nullopt;
    operands[i] = expand(operands[i], type);
  }
  return compress(evaluate(node, operands));
}

std::optional<Tensor> try_value_of(const Node& node, const Graph& graph, const Known& known) {
  try {
    return value_of(node, graph, known);
  } catch (const InvalidInput&) {
    // The error belongs to the run, which may never need this value.
    return std::nullopt;
  }
}

bool is_free(Op op) { return op == Op::Constant || op == Op::Iota || kind(op) == OpKind::View; }

}  // namespace

std::optional<Value> ConstantFolder::fold(const Node& node, Rewriter& out) const {
  const auto tensor = is_free(node.op) ? std::nullopt : try_value_of(node, out.graph(), known_);
  if (!tensor) return std::nullopt;
  if (is_splat(*tensor)) return splat(out, (*tensor)[0], node.type.shape);
  return out.constant(node.type, tensor->data);
}

void ConstantFolder::note(const Graph& graph, Value value) {
  if (!is_free(graph[value].op)) return;
  if (auto tensor = try_value_of(graph[value], graph, known_))
    known_.emplace(value, std::move(*tensor));
}

}  // namespace fw::passes
