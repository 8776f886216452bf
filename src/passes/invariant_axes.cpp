#include "passes/invariant_axes.h"

#include <span>

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Shape;
using graph::Value;

Axes inherited(const Graph& graph, const Node& node, const std::vector<Axes>& invariant) {
  Axes axes;
  if (is_elementwise(node.op) || node.op == Op::Broadcast || node.op == Op::Slice) {
    axes.set();
    for (const Value operand : node.operands) axes &= invariant[operand];
  } else if (node.op == Op::Permute) {
    for (size_t axis = 0; axis < node.type.rank(); ++axis)
      axes[axis] = invariant[node.operands[0]][node.attributes.axes[axis]];
  } else if (node.op == Op::Reshape) {
    const Shape& shape = node.type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const sym::Expr stride = sym::product(std::span(shape).subspan(axis + 1));
      const auto digit = find_digit(graph[node.operands[0]].type.shape, stride, shape[axis]);
      axes[axis] = digit && invariant[node.operands[0]][digit->axis];
    }
  } else if (node.op == Op::Gather) {
    axes = invariant_indices(node, invariant);
    for (size_t d = 0; d < node.attributes.axes.size(); ++d) {
      const int64_t axis = node.attributes.axes[d];
      if (axis != graph::kIndexed && !invariant[node.operands[0]][d]) axes[axis] = false;
    }
  }
  return axes;
}

}  // namespace

std::vector<Axes> invariant_axes(const Graph& graph) {
  std::vector<Axes> invariant;
  for (const Node& node : graph.nodes) {
    Axes axes = inherited(graph, node, invariant);
    for (size_t axis = 0; axis < node.type.rank(); ++axis) {
      if (node.type.shape[axis] == 1) axes[axis] = true;
    }
    invariant.push_back(axes);
  }
  return invariant;
}

Axes invariant_indices(const Node& gather, const std::vector<Axes>& invariant) {
  Axes axes = Axes().set();
  for (const Value index : std::span(gather.operands).subspan(1)) axes &= invariant[index];
  return axes;
}

Axes apart_from(Axes axes, const GridMap& map) {
  for (const Digit& digit : map) axes[digit.axis] = false;
  return axes;
}

Axes occupied(Axes axes, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    axes[axis] = axes[axis] && sym::proves_le(1, shape[axis]);
  return axes;
}

Shape shrunk(Shape shape, Axes axes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes[axis]) shape[axis] = sym::min(shape[axis], 1);
  }
  return shape;
}

Value shrink(Rewriter& out, Value value, Axes axes) {
  const Shape shape = shrunk(out.type(value).shape, axes);
  return out.slice(value, Shape(shape.size()), std::vector<int64_t>(shape.size(), 1), shape);
}

}  // namespace fw::passes
