#include "fusion/cost.h"

#include <algorithm>
#include <span>

#include "fusion/plan.h"

namespace fw::fusion {

sym::Expr operations_of(const graph::Graph& graph, const Group& group) {
  sym::Expr points = 1;
  for (const Axis& axis : group.axes) points = points * axis.extent;
  const auto operand = [&](size_t i) { return graph[graph[*group.anchor].operands[i]].type.shape; };
  if (group.kind == Group::Kind::Matmul) return 2 * points * operand(0).back();
  if (group.kind == Group::Kind::Convolution) {
    const graph::Shape weight = operand(1);
    return 2 * points * sym::product(std::span(weight).subspan(2));
  }
  if (group.kind == Group::Kind::Attention) {
    const sym::Expr keys = operand(1)[group.axes.size() - 2];
    return 2 * (sym::product(operand(0)) + points) * keys;
  }
  const auto is_arithmetic = [&](graph::Value value) {
    return is_elementwise(graph[value].op) || kind(graph[value].op) == graph::OpKind::Reduction;
  };
  return points * std::max<int64_t>(std::ranges::count_if(group.computed, is_arithmetic), 1);
}

}  // namespace fw::fusion
