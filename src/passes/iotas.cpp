#include "passes/iotas.h"

#include <algorithm>
#include <utility>

#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;
using sym::Expr;

constexpr int kDeepest = 3;
// With so few steps, constants up to here cannot make any real size wrap.
constexpr int64_t kLargestAddend = int64_t{1} << 40;
constexpr int64_t kLargestFactor = 64;

// The least and the greatest of a value's elements, if it has any.
struct Span {
  Expr low;
  Expr high;
  bool has_iota = false;
};

std::optional<Span> span_of(const Graph& graph, Value value, int depth = kDeepest) {
  const Node& node = graph[under_views(graph, value)];
  if (node.type.dtype != DType::I64) return std::nullopt;
  if (node.op == Op::Iota) return Span{0, node.type.shape[0] - 1, true};
  if (node.op == Op::Size) return Span{node.attributes.sizes[0], node.attributes.sizes[0]};
  if (const auto element = splat_of(graph, value)) {
    if (!sym::Interval{-kLargestAddend, kLargestAddend}.contains(element->integer()))
      return std::nullopt;
    return Span{element->integer(), element->integer()};
  }
  if (depth == 0 || (node.op != Op::Add && node.op != Op::Sub && node.op != Op::Mul))
    return std::nullopt;

  auto a = span_of(graph, node.operands[0], depth - 1);
  auto b = span_of(graph, node.operands[1], depth - 1);
  if (!a || !b) return std::nullopt;
  const bool has_iota = a->has_iota || b->has_iota;
  if (node.op == Op::Add) return Span{a->low + b->low, a->high + b->high, has_iota};
  if (node.op == Op::Sub) return Span{a->low - b->high, a->high - b->low, has_iota};
  if (b->has_iota) std::swap(a, b);
  const auto factor = b->low == b->high ? b->low.constant() : std::nullopt;
  if (!factor || std::abs(*factor) > kLargestFactor) return std::nullopt;
  if (*factor < 0) std::swap(a->low, a->high);
  return Span{a->low * *factor, a->high * *factor, has_iota};
}

// The axis along which an index counts from 0; kIndexed if it is not that simple. An index that is
// 0 throughout counts along no axis, and gets the rank.
int64_t counting_axis(const Graph& graph, Value index) {
  const auto rank = static_cast<int64_t>(graph[index].type.rank());
  if (const auto element = splat_of(graph, index))
    return element->bits() == 0 ? rank : graph::kIndexed;
  const graph::Shape& whole = graph[index].type.shape;
  if (graph[index].op == Op::Broadcast) index = graph[index].operands[0];
  const Node& source = graph[under_reshapes(graph, index)];
  if (source.op != Op::Iota) return graph::kIndexed;
  if (source.type.shape[0] == 1) return rank;
  const graph::Shape& shape = graph[index].type.shape;
  const int64_t axis = std::ranges::find(shape, source.type.shape[0]) - shape.begin();
  const bool alone = std::ranges::count(shape, Expr(1)) == rank - 1;
  return alone && axis < rank && shape[axis] == whole[axis] ? axis : graph::kIndexed;
}

}  // namespace

bool counts_up(const Graph& graph, Value value) {
  return span_of(graph, value).value_or(Span{}).has_iota;
}

std::optional<bool> settle_comparison(const Graph& graph, const Node& comparison) {
  const auto a = span_of(graph, comparison.operands[0]);
  const auto b = span_of(graph, comparison.operands[1]);
  if (!a || !b || !(a->has_iota || b->has_iota)) return std::nullopt;
  const int gap = comparison.op == Op::Less ? 1 : 0;
  if (sym::proves_le(a->high + gap, b->low)) return true;
  if (sym::proves_lt(b->high, a->low + gap)) return false;
  return std::nullopt;
}

std::optional<Value> count_from_start(const Node& root, Rewriter& out) {
  const auto everywhere = [&](Expr e) { return spread(out, out.size(e), root.type.shape); };
  const Value positions = out.iota(root.type.shape[0]);
  const Value steps = out.elementwise(Op::Mul, {positions, everywhere(root.attributes.steps[0])});
  return out.elementwise(Op::Add, {steps, everywhere(root.attributes.sizes[0])});
}

std::optional<Value> read_in_order(const Node& root, Rewriter& out) {
  const graph::Shape table = out.type(root.operands[0]).shape;
  const graph::Shape& shape = root.type.shape;
  graph::Shape taken;
  graph::Shape placed(shape.size(), 1);
  auto next_index = root.operands.begin() + 1;
  int64_t previous = -1;
  for (int64_t axis : root.attributes.axes) {
    const bool is_indexed = axis == graph::kIndexed;
    if (is_indexed) axis = counting_axis(out.graph(), *next_index++);
    if (axis == std::ssize(shape)) {
      taken.emplace_back(1);
    } else if (std::exchange(previous, axis) < axis) {
      taken.push_back(placed[axis] = shape[axis]);
    } else {
      return std::nullopt;
    }
    if (is_indexed && !sym::proves_le(taken.back(), table[taken.size() - 1])) return std::nullopt;
  }
  const Value part = out.slice(root.operands[0], graph::Shape(table.size(), 0),
                               std::vector<int64_t>(table.size(), 1), taken);
  return out.broadcast(out.reshape(part, placed), shape);
}

}  // namespace fw::passes
