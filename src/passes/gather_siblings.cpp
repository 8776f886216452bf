#include "passes/gather_siblings.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::OpKind;
using graph::Value;

// Adds the value to `found`, with all that it needs from `first` on. False if any of that would be
// a kernel of its own.
bool collect(const Graph& graph, Value value, Value first, std::vector<Value>& found) {
  found.push_back(value);
  return std::ranges::all_of(graph[value].operands, [&](Value operand) {
    if (operand < first || std::ranges::count(found, operand) > 0) return true;
    const OpKind role = kind(graph[operand].op);
    const bool floats =
        role == OpKind::View || role == OpKind::Source || graph[operand].op == graph::Op::Cast;
    return floats && collect(graph, operand, first, found);
  });
}

}  // namespace

void gather_siblings(Graph& graph, Journal& /*journal*/) {
  std::vector<Value> places(graph.nodes.size());
  std::iota(places.begin(), places.end(), 0);
  std::vector<Value> order = places;

  std::optional<Value> previous;
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    const OpKind role = kind(graph[value].op);
    if (role == OpKind::Effect || role == OpKind::Call) previous.reset();
    if (role != OpKind::Matmul) continue;
    std::vector<Value> moved;
    if (previous && share_an_operand(graph[*previous], graph[value]) &&
        collect(graph, value, places[*previous], moved)) {
      for (const Value each : moved) places[each] = places[*previous];
    }
    previous = value;
  }
  std::ranges::stable_sort(order, {}, [&](Value value) { return places[value]; });
  reorder(graph, order);
}

}  // namespace fw::passes
