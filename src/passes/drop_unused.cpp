#include "passes/drop_unused.h"

#include <utility>

#include "passes/rewrite.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

std::vector<bool> find_needed(const Graph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  for (const graph::Output& output : graph.outputs) needed[output.value] = true;
  for (const graph::Write& write : graph.writes) needed[write.value] = true;
  for (Value value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (node.op == Op::Input || node.op == Op::HostCall) needed[value] = true;
    if (!needed[value]) continue;
    for (const Value operand : node.operands) needed[operand] = true;
  }
  return needed;
}

}  // namespace

int64_t drop_unused(Graph& graph) {
  const std::vector<bool> needed = find_needed(graph);
  std::vector<Node> old_nodes = std::exchange(graph.nodes, {});
  std::vector<Value> positions(old_nodes.size());
  for (Value value = 0; value < old_nodes.size(); ++value) {
    if (!needed[value]) continue;
    positions[value] = graph.nodes.size();
    Node& node = graph.nodes.emplace_back(std::move(old_nodes[value]));
    for (Value& operand : node.operands) operand = positions[operand];
  }
  renumber_boundary(graph, positions);
  return std::ssize(old_nodes) - std::ssize(graph.nodes);
}

}  // namespace fw::passes
