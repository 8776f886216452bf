#include "fusion/layout.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/format.h"
#include "graph/convolution.h"

namespace fw::fusion {
namespace {

using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Shape;
using graph::Value;
using sym::Expr;
using MaybeAxis = std::optional<size_t>;

// A search for a value's source gives up after so many nodes.
constexpr int kMostVisits = 48;

Expr elements_after(const Shape& shape, size_t axis) {
  return sym::product(std::span(shape).subspan(axis + 1));
}

// The axis of `to` that steps as `axis` of `from` does.
MaybeAxis after_reshape(size_t axis, const Shape& from, const Shape& to) {
  for (size_t i = to.size(); i-- > 0;) {
    if (to[i] != 1 && elements_after(to, i) == elements_after(from, axis)) return i;
  }
  return std::nullopt;
}

MaybeAxis position_of(size_t axis, const std::vector<int64_t>& axes) {
  const auto found = std::ranges::find(axes, static_cast<int64_t>(axis));
  return found == axes.end() ? std::nullopt : MaybeAxis(found - axes.begin());
}

bool is_depthwise(const graph::Graph& graph, const Node& node) {
  return node.op == Op::Convolve &&
         is_depthwise(graph[node.operands[1]].type.shape, slidings_of(node.attributes));
}

// Finds the axis of a value along which its source is consecutive in memory.
class Innermost {
 public:
  explicit Innermost(const Draft& draft) : draft_(draft), graph_(*draft.graph) {}

  MaybeAxis of(Value value) {
    const Node& node = graph_[value];
    const Shape& shape = node.type.shape;
    if (const auto& stored = draft_.stored[value]) {
      for (size_t axis = shape.size(); axis-- > 0;) {
        if (stored->window.strides[axis] == 1 && shape[axis] != 1) return axis;
      }
      return std::nullopt;
    }
    if (shape.empty() || ++visits_ > kMostVisits) return std::nullopt;
    switch (kind(node.op)) {
      case OpKind::Elementwise:
      case OpKind::Math:
      case OpKind::Concat: return is_kept(node) ? shape.size() - 1 : of_any_operand(node);
      case OpKind::View:
      case OpKind::Gather:
      case OpKind::Reduction: return through(node, 0);
      case OpKind::Convolution:
        return is_depthwise(graph_, node) ? of(node.operands[0]) : shape.size() - 1;
      case OpKind::Rotation:
      case OpKind::Matmul:
      case OpKind::Attention: return shape.size() - 1;
      case OpKind::Irregular: return node.op == Op::Scatter ? through(node, 1) : std::nullopt;
      case OpKind::Source:
      case OpKind::Effect:
      case OpKind::Call:
      case OpKind::Result: break;
    }
    return std::nullopt;
  }

 private:
  MaybeAxis of_any_operand(const Node& node) {
    for (const Value operand : node.operands) {
      if (const MaybeAxis axis = of(operand)) return axis;
    }
    return std::nullopt;
  }

  // What the node makes of that operand's innermost axis.
  MaybeAxis through(const Node& node, size_t operand) {
    const MaybeAxis axis = node.op == Op::Broadcast ? std::nullopt : of(node.operands[operand]);
    if (!axis) return std::nullopt;
    const std::vector<int64_t>& axes = node.attributes.axes;
    if (node.op == Op::Reshape)
      return after_reshape(*axis, graph_[node.operands[0]].type.shape, node.type.shape);
    if (node.op == Op::Permute || node.op == Op::Scatter) return position_of(*axis, axes);
    if (node.op == Op::Gather)
      return axes[*axis] == graph::kIndexed ? std::nullopt : MaybeAxis(axes[*axis]);
    if (kind(node.op) == OpKind::View) return axis;
    const auto is_before = [&](int64_t reduced) { return std::cmp_less(reduced, *axis); };
    return position_of(*axis, axes) ? std::nullopt
                                    : MaybeAxis(*axis - std::ranges::count_if(axes, is_before));
  }

  const Draft& draft_;
  const graph::Graph& graph_;
  int visits_ = 0;
};

// Strides that make a group's innermost loop walk consecutive elements.
graph::Strides strides_in_loop_order(const Group& group, const Element& element,
                                     const Shape& shape) {
  std::vector<size_t> loop_of(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (size_t loop = 0; loop < group.axes.size(); ++loop) {
      const Axis& candidate = group.axes[loop];
      if (candidate.extent != 1 && sym::depends_on(element.index[axis], candidate.index)) {
        loop_of[axis] = loop;
      }
    }
  }
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t axis) { return loop_of[axis]; });
  return dense_strides(shape, order);
}

graph::Strides with_innermost(const Shape& shape, MaybeAxis innermost) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](size_t axis) { return axis != innermost; });
  return dense_strides(shape, order);
}

}  // namespace

graph::Strides strides_like_source(const Draft& draft, Value value) {
  return with_innermost((*draft.graph)[value].type.shape, Innermost(draft).of(value));
}

graph::Strides strides_at_home(const Draft& draft, const Group& group, const Element& element) {
  const graph::Graph& graph = *draft.graph;
  const Shape& shape = graph[element.value].type.shape;
  // The loops of these two follow the layout of what they read.
  const bool follows_source = group.kind == Group::Kind::Rows ||
                              (group.anchor && is_depthwise(graph, graph[*group.anchor]));
  const MaybeAxis innermost = follows_source ? Innermost(draft).of(element.value) : std::nullopt;
  return innermost ? with_innermost(shape, innermost)
                   : strides_in_loop_order(group, element, shape);
}

std::optional<Window> reshaped(Window window, const Shape& from, const Shape& to) {
  Index index;
  for (const Expr extent : to)
    index.push_back(make_axis(fmt::format("reshaped{}", index.size()), extent).index);
  const Expr offset = sym::join_digits(offset_of(reshape_index(index, to, from), window.strides));
  window.strides.clear();
  for (const Expr axis : index) {
    const auto stride = axis.constant() ? Expr(0) : sym::coefficient(offset, axis);
    if (!stride || std::ranges::any_of(sym::symbols(*stride), sym::is_index)) return std::nullopt;
    window.strides.push_back(*stride);
  }
  return window;
}

}  // namespace fw::fusion
