#include "passes/fold_view.h"

#include <algorithm>
#include <utility>

#include "passes/rewrite.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

bool changes_nothing(const Node& view, const Graph& graph) {
  const graph::Attributes& a = view.attributes;
  if (view.op == Op::Permute) return std::ranges::is_sorted(a.axes);
  if (view.type != graph[view.operands[0]].type) return false;
  return std::ranges::all_of(a.sizes, [](sym::Expr start) { return start == 0; }) &&
         std::ranges::all_of(a.steps, [](int64_t step) { return step == 1; });
}

// One view that does what `outer` does to `inner`, which has the same op.
Node join(Node outer, const Node& inner) {
  outer.operands = inner.operands;
  if (outer.op == Op::Permute) {
    for (int64_t& axis : outer.attributes.axes) axis = inner.attributes.axes[axis];
  }
  return outer;
}

std::optional<Value> fold(const Node& node, Rewriter& out) {
  const Graph& graph = out.graph();
  if (kind(node.op) != graph::OpKind::View) return std::nullopt;
  if (changes_nothing(node, graph)) return node.operands[0];

  const Node& inner = graph[node.operands[0]];
  if (inner.op != node.op || node.op == Op::Slice) return std::nullopt;
  Node joined = join(node, inner);
  return changes_nothing(joined, graph) ? joined.operands[0] : out.add(std::move(joined));
}

}  // namespace

int64_t fold_view(Graph& graph) { return rewrite(graph, fold); }

}  // namespace fw::passes
