#include "passes/rewrite.h"

#include <utility>

namespace fw::passes {

using graph::Value;

int64_t rewrite(graph::Graph& graph, const Rule& rule) {
  std::vector<graph::Node> old_nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(old_nodes.size());
  graph::Builder builder(graph);
  std::vector<Value> positions;
  int64_t replaced = 0;
  for (graph::Node& node : old_nodes) {
    for (Value& operand : node.operands) operand = positions[operand];
    builder.locate(node.location);
    if (const std::optional<Value> replacement = rule(node, graph, builder)) {
      positions.push_back(*replacement);
      ++replaced;
    } else {
      positions.push_back(graph.nodes.size());
      graph.nodes.push_back(std::move(node));
    }
  }
  renumber_boundary(graph, positions);
  return replaced;
}

void renumber_boundary(graph::Graph& graph, const std::vector<Value>& positions) {
  for (Value& input : graph.inputs) input = positions[input];
  for (graph::Output& output : graph.outputs) output.value = positions[output.value];
  for (graph::Write& write : graph.writes) write = {positions[write.input], positions[write.value]};
}

}  // namespace fw::passes
