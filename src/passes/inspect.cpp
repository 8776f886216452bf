#include "passes/inspect.h"

#include <algorithm>
#include <functional>
#include <map>

namespace fw::passes {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

Value under_views(const Graph& graph, Value value) {
  while (kind(graph[value].op) == graph::OpKind::View) value = graph[value].operands[0];
  return value;
}

Value under_reshapes(const Graph& graph, Value value) {
  while (graph[value].op == Op::Reshape) value = graph[value].operands[0];
  return value;
}

bool is_uniform(const Graph& graph, Value value) {
  return graph[under_views(graph, value)].type.elements() == 1;
}

std::optional<graph::Scalar> splat_of(const Graph& graph, Value value) {
  const Node& source = graph[under_views(graph, value)];
  if (source.op != Op::Constant || source.type.elements() != 1) return std::nullopt;
  return graph::Scalar::load(source.type.dtype, source.attributes.data, 0);
}

Value spread(graph::Builder& builder, Value element, const graph::Shape& shape) {
  const graph::Shape ones(shape.size(), 1);
  if (builder.type(element).shape != ones) element = builder.reshape(element, ones);
  return shape == ones ? element : builder.broadcast(element, shape);
}

Value splat(graph::Builder& builder, graph::Scalar element, const graph::Shape& shape) {
  std::vector<std::byte> data(size_of(element.dtype()));
  element.store(data, 0);
  return spread(builder, builder.constant({element.dtype(), {}}, std::move(data)), shape);
}

std::vector<Run> runs_of(const Graph& graph, const Node& broadcast_or_reduction) {
  const Node& node = broadcast_or_reduction;
  const graph::Shape& operand = graph[node.operands[0]].type.shape;
  const graph::Shape& whole = node.op == Op::Broadcast ? node.type.shape : operand;
  std::vector<Run> runs;
  for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
    if (whole[axis] == 1) continue;
    const bool affected = operand[axis] == 1 || std::ranges::count(node.attributes.axes, axis) > 0;
    if (runs.empty() || runs.back().is_affected != affected) runs.push_back({1, affected});
    runs.back().size = runs.back().size * whole[axis];
  }
  return runs;
}

std::optional<std::set<Value>> private_nodes(const Graph& graph, const std::vector<int>& uses,
                                             Value root, const std::vector<Value>& boundary) {
  std::set<Value> outside;
  for (const Value value : boundary) outside.insert(under_views(graph, value));

  // Latest first, so that a node's uses from inside are all counted when its turn comes.
  std::map<Value, int, std::greater<>> pending = {{root, uses[root]}};
  std::set<Value> found;
  while (!pending.empty()) {
    const auto [value, uses_inside] = *pending.begin();
    pending.erase(pending.begin());
    if (uses_inside != uses[value]) return std::nullopt;
    found.insert(value);
    for (const Value operand : graph[value].operands) {
      const Value source = under_views(graph, operand);
      const bool is_free = kind(graph[source].op) == graph::OpKind::Source ||
                           (graph[source].type.rank() == 0 && is_elementwise(graph[source].op));
      if (!is_free && !outside.contains(source)) ++pending[operand];
    }
  }
  return found;
}

}  // namespace fw::passes
