#include "passes/drop_unused.h"

#include <algorithm>
#include <unordered_set>

#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

std::vector<Value> find_needed(Graph& graph) {
  std::vector<bool> needed(graph.nodes.size());
  std::unordered_set<sym::Expr> read;
  const auto note = [&](sym::Expr size) {
    for (const sym::Expr symbol : sym::symbols(size)) read.insert(symbol);
    return size;
  };
  for (const graph::Output& output : graph.outputs) needed[output.value] = true;
  for (const graph::Write& write : graph.writes) needed[write.value] = true;
  replace_output_sizes(graph, note);

  std::vector<Value> found;
  for (Value value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (node.op == Op::Bind) {
      const sym::Expr symbol = node.attributes.binds[0];
      needed[value] = read.contains(symbol) || bounds(symbol) != sym::Interval{};
    } else if (node.op == Op::Input || is_statement(node.op)) {
      needed[value] = true;
    }
    if (!needed[value]) continue;
    found.push_back(value);
    for (const Value operand : node.operands) needed[operand] = true;
    for_each_size(node, note);
  }
  return {found.rbegin(), found.rend()};
}

}  // namespace

void drop_unused(Graph& graph, Journal& journal) {
  const std::vector<Value> needed = find_needed(graph);
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    if (!std::ranges::binary_search(needed, value)) journal.note(kDropUnused, graph[value]);
  }
  reorder(graph, needed);
}

}  // namespace fw::passes
