#include "graph/obligations.h"

namespace fw::graph {
namespace {

using sym::Condition;
using sym::Expr;

Condition slice_stays_inside(const Node& slice, const Shape& whole) {
  Condition all;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const Expr length = slice.type.shape[axis];
    const int64_t step = slice.attributes.steps[axis];
    const Expr first = slice.attributes.sizes[axis];
    const Expr last = first + (length - 1) * step;
    const Condition inside = step > 0 ? less_equal(0, first) & less(last, whole[axis])
                                      : less_equal(0, last) & less(first, whole[axis]);
    all = all & (inside | less_equal(length, 0));
  }
  return all;
}

Condition slides_forward(const Node& node) {
  Condition all;
  for (const Sliding& sliding : slidings_of(node.attributes)) {
    all = all & less(0, sliding.step) & less(0, sliding.dilation);
  }
  return all;
}

Condition windows_stay_inside(const Node& windows, const Shape& whole) {
  const int64_t axis = windows.attributes.axes[0];
  const Expr count = windows.type.shape[axis];
  const Expr last =
      slidings_of(windows.attributes)[0].position(count - 1, windows.type.shape.back() - 1);
  return slides_forward(windows) & (less(last, whole[axis]) | less_equal(count, 0));
}

Condition plain_axes_fit(const std::vector<int64_t>& axes, const Shape& index, const Shape& table) {
  Condition all;
  for (size_t d = 0; d < axes.size(); ++d) {
    if (axes[d] != kIndexed) all = all & less_equal(index[axes[d]], table[d]);
  }
  return all;
}

Condition particular_to_op(const Graph& graph, const Node& node) {
  const auto operand = [&](size_t i) -> const Type& { return graph[node.operands[i]].type; };
  if (node.op == Op::Reshape) return equal(operand(0).elements(), node.type.elements());
  if (node.op == Op::Slice) return slice_stays_inside(node, operand(0).shape);
  if (node.op == Op::Windows) return windows_stay_inside(node, operand(0).shape);
  if (node.op == Op::Convolve) return slides_forward(node);
  if (node.op == Op::Gather || node.op == Op::Scatter) {
    return plain_axes_fit(node.attributes.axes, operand(1).shape, operand(0).shape);
  }
  if (node.op == Op::Argsort) {
    const Shape& keys = operand(0).shape;
    const Expr rows = keys[keys.size() - 2];
    return less_equal(0, first_rank(node)) &
           less_equal(first_rank(node) + node.type.shape.back(), rows) &
           less_equal(rows, UINT32_MAX) & less(0, keys.back());
  }
  return Condition(true);
}

}  // namespace

Condition obligation(const Graph& graph, const Node& node) {
  Condition all = particular_to_op(graph, node);
  // These have their operands' sizes, or the caller's.
  if (is_elementwise(node.op) || node.op == Op::Input) return all;
  for (const Expr size : node.type.shape) {
    if (!sym::proves_le(0, size)) all = all & less_equal(0, size);
  }
  return all;
}

}  // namespace fw::graph
