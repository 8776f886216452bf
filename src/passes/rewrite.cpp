#include "passes/rewrite.h"

#include <utility>

namespace fw::passes {
namespace {

using graph::Value;

void renumber_boundary(graph::Graph& graph, const std::vector<Value>& positions) {
  for (Value& input : graph.inputs) input = positions[input];
  for (graph::Output& output : graph.outputs) output.value = positions[output.value];
  for (graph::Write& write : graph.writes) write = {positions[write.input], positions[write.value]};
}

}  // namespace

void Rewriter::rebind(sym::Expr symbol, sym::Expr value) {
  rebound_.emplace(symbol, value);
  const sym::Condition in_bounds = within(value, bounds(symbol));
  if (!in_bounds.is(true)) check(in_bounds, {}, Failure::Invalid);
}

int64_t rewrite(graph::Graph& graph, const Rule& rule) {
  std::vector<graph::Node> old_nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(old_nodes.size());
  Rewriter out(graph);
  const auto rebound = [&](sym::Expr size) { return substitute(size, out.rebound()); };
  std::vector<Value> positions;
  int64_t replaced = 0;
  for (graph::Node& node : old_nodes) {
    for (Value& operand : node.operands) operand = positions[operand];
    if (!out.rebound().empty()) replace_sizes(node, rebound);
    out.locate(node.location);
    if (const std::optional<Value> replacement = rule(node, out)) {
      positions.push_back(*replacement);
      ++replaced;
    } else {
      positions.push_back(out.next());
      graph.nodes.push_back(std::move(node));
    }
  }
  renumber_boundary(graph, positions);
  replace_output_sizes(graph, rebound);
  return replaced;
}

void reorder(graph::Graph& graph, const std::vector<Value>& order) {
  std::vector<graph::Node> old_nodes = std::exchange(graph.nodes, {});
  std::vector<Value> positions(old_nodes.size());
  for (const Value value : order) {
    positions[value] = graph.nodes.size();
    graph::Node& node = graph.nodes.emplace_back(std::move(old_nodes[value]));
    for (Value& operand : node.operands) operand = positions[operand];
  }
  renumber_boundary(graph, positions);
}

}  // namespace fw::passes
