#include "passes/hoist_checks.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "passes/rewriter.h"

namespace fw::passes {

using graph::Op;
using graph::Value;

void hoist_checks(graph::Graph& graph, Journal& /*journal*/) {
  Value start = 0;
  while (start < graph.nodes.size() && graph[start].op == Op::Input) ++start;

  // A check goes ahead of the node at its place.
  std::vector<std::pair<Value, bool>> places;
  std::unordered_map<sym::Expr, Value> known_from;
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    const graph::Node& node = graph[value];
    for (const sym::Expr symbol : node.attributes.binds) known_from[symbol] = value + 1;
    Value place = node.op == Op::Check ? start : value;
    for (const sym::Expr symbol : symbols(node.attributes.condition)) {
      place = std::max(place, known_from[symbol]);
    }
    places.emplace_back(place, node.op != Op::Check);
  }

  std::vector<Value> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Value value) { return places[value]; });
  reorder(graph, order);
}

}  // namespace fw::passes
