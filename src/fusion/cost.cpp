#include "fusion/cost.h"

#include <algorithm>
#include <span>

#include "fusion/plan.h"
#include "graph/paged_attention.h"

namespace fw::fusion {

sym::Expr operations_of(const graph::Graph& graph, const Group& group) {
  sym::Expr points = 1;
  for (const Axis& axis : group.axes) points = points * axis.extent;
  const auto operand = [&](size_t i) { return graph[graph[*group.anchor].operands[i]].type.shape; };
  if (group.kind == Group::Kind::Matmul) return 2 * points * operand(0).back();
  if (group.kind == Group::Kind::Convolution) {
    if (const graph::Node& node = graph[*group.anchor]; node.op == graph::Op::Winograd) {
      const int64_t side = node.attributes.number;
      return 2 * points * operand(1)[0] / (side * side);
    }
    const graph::Shape weight = operand(1);
    return 2 * points * sym::product(std::span(weight).subspan(2));
  }
  if (group.kind == Group::Kind::Attention) {
    if (graph[*group.anchor].op == graph::Op::PagedAttention)
      return 2 * (sym::product(operand(0)) + points) * operand(graph::kPageTable)[1] * kPageLength;
    const bool is_ragged = graph[*group.anchor].attributes.ragged;
    const sym::Expr keys =
        is_ragged ? operand(graph::kBias).back() : operand(1)[group.axes.size() - 2];
    return 2 * (sym::product(operand(0)) + points) * keys;
  }
  if (group.kind == Group::Kind::AttentionGradient)
    return 10 * sym::product(operand(0)) * operand(1)[group.axes.size() - 2];
  const auto is_arithmetic = [&](graph::Value value) {
    return is_elementwise(graph[value].op) || kind(graph[value].op) == graph::OpKind::Reduction;
  };
  return points * std::max<int64_t>(std::ranges::count_if(group.computed, is_arithmetic), 1);
}

}  // namespace fw::fusion
