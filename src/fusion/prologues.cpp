#include "fusion/prologues.h"

#include <algorithm>

namespace fw::fusion {

using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;

std::vector<bool> find_widenings(const graph::Graph& graph) {
  std::vector<bool> found(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (node.op != Op::Matmul) continue;
    std::vector<Value> casts;
    for (Value value : node.operands) {
      while (kind(graph[value].op) == OpKind::View) value = graph[value].operands[0];
      if (graph[value].op == Op::Cast && size_of(graph[graph[value].operands[0]].type.dtype) == 1)
        casts.push_back(value);
    }
    if (casts.size() == 2) found[casts[0]] = found[casts[1]] = true;
  }
  return found;
}

std::vector<bool> find_terms(const graph::Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<bool> found(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    if (kind(node.op) != OpKind::Reduction) continue;
    Value term = node.operands.front();
    if (graph[term].op == Op::Reshape && uses[term] == 1) term = graph[term].operands.front();
    const auto is_needed_anyway = [&](Value x) {
      return uses[x] > 1 || graph[x].op == Op::Broadcast;
    };
    found[term] = uses[term] == 1 && (graph[term].op == Op::Mul || graph[term].op == Op::Abs) &&
                  std::ranges::all_of(graph[term].operands, is_needed_anyway);
  }
  return found;
}

void collect_sources(const graph::Graph& graph, Value value, std::set<Value>& found, int depth) {
  if (graph[value].op == Op::Broadcast || !found.insert(value).second) return;
  if (depth == 0 || !is_elementwise(graph[value].op)) return;
  for (const Value operand : graph[value].operands)
    collect_sources(graph, operand, found, depth - 1);
}

}  // namespace fw::fusion
