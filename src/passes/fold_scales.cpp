#include "passes/fold_scales.h"

#include <optional>
#include <vector>

#include "passes/frozen.h"
#include "passes/inspect.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

// x * broadcast(scale), for a scale that is the same in every call.
struct Scaling {
  Value x = 0;
  Value scale = 0;
};

std::optional<Scaling> as_scaling(const Graph& graph, const Frozen& frozen, Value value) {
  const Node& node = graph[value];
  if (node.op != Op::Mul || (node.type.dtype != DType::F32 && node.type.dtype != DType::F64))
    return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Node& other = graph[node.operands[side]];
    if (other.op == Op::Broadcast && frozen.is_fixed(other.operands[0]))
      return Scaling{node.operands[1 - side], other.operands[0]};
  }
  return std::nullopt;
}

bool divides_by_square_root(const Graph& graph, Value value) {
  const Node& node = graph[under_views(graph, value)];
  return node.op == Op::Div && graph[under_views(graph, node.operands[0])].op == Op::Constant &&
         graph[under_views(graph, node.operands[1])].op == Op::Sqrt;
}

}  // namespace

void fold_scales(Graph& graph, Journal& journal) {
  if (!has_frozen_inputs(graph)) return;
  const Frozen frozen(graph);
  const std::vector<int> uses = count_uses(graph);
  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    const Graph& source = out.source();
    const auto gamma = as_scaling(source, frozen, original);
    const auto norm = gamma ? as_scaling(source, frozen, gamma->x) : std::nullopt;
    if (!gamma || !norm || uses[gamma->x] > 1 || !divides_by_square_root(source, norm->scale) ||
        source[norm->scale].type != source[gamma->scale].type) {
      return std::nullopt;
    }
    journal.note(kFoldScales, node);
    const Value scale =
        out.elementwise(Op::Mul, {out.copy_of(norm->scale), out.copy_of(gamma->scale)});
    return out.elementwise(Op::Mul, {out.copy_of(norm->x), out.broadcast(scale, node.type.shape)});
  });
}

}  // namespace fw::passes
