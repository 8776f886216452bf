#include "passes/views.h"

#include <algorithm>
#include <numeric>

#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Shape;
using graph::Value;

std::vector<int64_t> axes_but_ones(const Shape& shape) {
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

// The shape that the broadcast's operand needs for the same elements to come out in `shape`.
std::optional<Shape> shape_to_broadcast(const Graph& graph, const Node& broadcast, Shape shape) {
  if (std::ranges::count(shape, sym::Expr(0)) > 0) return std::nullopt;
  auto axis = shape.begin();
  for (const auto& [size, is_broadcast] : runs_of(graph, broadcast)) {
    for (sym::Expr covered = 1; covered != size; ++axis) {
      if (axis == shape.end()) return std::nullopt;
      covered = covered * *axis;
      if (is_broadcast) *axis = 1;
    }
  }
  const bool complete = std::all_of(axis, shape.end(), [](sym::Expr size) { return size == 1; });
  return complete ? std::optional(shape) : std::nullopt;
}

// A broadcast of a row's statistic has to keep its axes, or fusion would not see the row in it.
bool is_free_to_reshape(const Graph& graph, const Node& node, const Shape& shape) {
  if (node.op != Op::Broadcast || !shape_to_broadcast(graph, node, shape)) return false;
  Value source = under_views(graph, node.operands[0]);
  while (graph[source].op == Op::Cast) source = under_views(graph, graph[source].operands[0]);
  return kind(graph[source].op) == graph::OpKind::Source;
}

Value broadcast_into(Rewriter& out, Value broadcast, const Shape& shape) {
  const Value source = out[broadcast].operands[0];
  const Shape small = shape_to_broadcast(out.graph(), out[broadcast], shape).value();
  return out.broadcast(out.reshape(source, small), shape);
}

}  // namespace

bool moves_only_ones(const Match& permute) {
  const Shape& shape = permute.graph()[permute.root().operands[0]].type.shape;
  std::vector<int64_t> axes = permute.root().attributes.axes;
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(axes);
}

bool takes_all(const Match& slice) {
  const graph::Attributes& a = slice.root().attributes;
  return std::ranges::all_of(a.sizes, [](sym::Expr start) { return start == 0; }) &&
         std::ranges::all_of(a.steps, [](int64_t step) { return step == 1; });
}

std::optional<Value> join_permutes(const Node& root, Rewriter& out) {
  const Node& inner = out[root.operands[0]];
  std::vector<int64_t> axes = root.attributes.axes;
  for (int64_t& axis : axes) axis = inner.attributes.axes[axis];
  return out.permute(inner.operands[0], std::move(axes));
}

std::optional<Value> join_broadcasts(const Node& root, Rewriter& out) {
  return out.broadcast(out[root.operands[0]].operands[0], root.type.shape);
}

std::optional<Value> join_slices(const Node& root, Rewriter& out) {
  const Node& inner = out[root.operands[0]];
  std::vector<sym::Expr> starts = inner.attributes.sizes;
  std::vector<int64_t> steps = inner.attributes.steps;
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    starts[axis] = starts[axis] + root.attributes.sizes[axis] * steps[axis];
    if (__builtin_mul_overflow(steps[axis], root.attributes.steps[axis], &steps[axis])) {
      return std::nullopt;
    }
  }
  return out.slice(inner.operands[0], std::move(starts), std::move(steps), root.type.shape);
}

std::optional<Value> permute_first(const Node& root, Rewriter& out) {
  const Value x = out[root.operands[0]].operands[0];
  const Shape& from = out.type(x).shape;
  const Shape& reshaped = out.type(root.operands[0]).shape;
  const std::vector<int64_t> old_axes = axes_but_ones(from);
  const std::vector<int64_t> new_axes = axes_but_ones(reshaped);
  const auto same_size = [&](int64_t a, int64_t b) { return from[a] == reshaped[b]; };
  if (!std::ranges::equal(old_axes, new_axes, same_size)) return std::nullopt;

  // The axes of size 1 stay where they are.
  std::vector<int64_t> axes(from.size());
  std::iota(axes.begin(), axes.end(), 0);
  auto place = old_axes.begin();
  for (const int64_t axis : root.attributes.axes) {
    if (reshaped[axis] != 1)
      axes[*place++] = old_axes[std::ranges::find(new_axes, axis) - new_axes.begin()];
  }
  return out.reshape(out.permute(x, std::move(axes)), root.type.shape);
}

std::optional<Value> broadcast_last(const Node& root, Rewriter& out) {
  if (!shape_to_broadcast(out.graph(), out[root.operands[0]], root.type.shape)) return std::nullopt;
  return broadcast_into(out, root.operands[0], root.type.shape);
}

std::optional<Value> reshape_last(const Node& root, Rewriter& out) {
  const auto is_reshape = [&](Value x) { return out[x].op == Op::Reshape; };
  const Value first = *std::ranges::find_if(root.operands, is_reshape);
  const Shape shape = out.type(out[first].operands[0]).shape;
  const auto comes_free = [&](Value x) {
    return is_reshape(x) ? out.type(out[x].operands[0]).shape == shape
                         : is_free_to_reshape(out.graph(), out[x], shape);
  };
  if (!std::ranges::all_of(root.operands, comes_free)) return std::nullopt;

  Node early = root;
  early.type.shape = shape;
  for (Value& x : early.operands)
    x = is_reshape(x) ? out[x].operands[0] : broadcast_into(out, x, shape);
  return out.reshape(out.add(std::move(early)), root.type.shape);
}

}  // namespace fw::passes
