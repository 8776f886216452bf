#include "passes/round_shared.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "passes/casts.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;

// Whether a node only moves its first operand's elements, with all the bits that they had there.
bool passes_on(const Node& node) {
  const bool widens =
      node.op == Op::Cast && is_float(node.type.dtype) && size_of(node.type.dtype) > 2;
  return widens || node.op == Op::Copy || node.op == Op::Gather || kind(node.op) == OpKind::View;
}

// For each value, the node that computed its elements, if that may have left them unrounded.
std::vector<std::optional<Value>> find_origins(const Graph& graph) {
  std::vector<std::optional<Value>> origins(graph.nodes.size());
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    if (passes_on(node)) {
      origins[value] = origins[node.operands[0]];
    } else if (node.op != Op::Concat && !is_rounded(graph, value)) {  // a concat is always stored
      origins[value] = value;
    }
  }
  return origins;
}

std::vector<bool> find_shared(const Graph& graph) {
  const auto origins = find_origins(graph);
  std::vector<std::optional<Value>> last_reader(graph.nodes.size());
  std::vector<bool> is_shared(graph.nodes.size());
  for (Value reader = 0; reader < graph.nodes.size(); ++reader) {
    for (const Value x : graph[reader].operands) {
      if (origins[x] && last_reader[x].value_or(reader) != reader) is_shared[*origins[x]] = true;
      last_reader[x] = reader;
    }
  }
  return is_shared;
}

}  // namespace

void round_shared(Graph& graph, Journal& journal) {
  const std::vector<bool> is_shared = find_shared(graph);
  if (std::ranges::count(is_shared, true) == 0) return;
  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    if (!is_shared[original]) return std::nullopt;
    journal.note(kRoundShared, node);
    return out.cast(out.add(node), node.type.dtype);
  });
}

}  // namespace fw::passes
