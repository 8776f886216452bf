#include "passes/rows.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "graph/packed_codes.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Shape;
using graph::Value;
using sym::Expr;

std::optional<Expr> exact_quotient(Expr a, Expr b) {
  if (b == 0) return std::nullopt;
  const Expr quotient = a / b;
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

Expr elements_after(const Shape& shape, int64_t axis) {
  return sym::product(std::span(shape).subspan(axis + 1));
}

Shape with_count(Expr count, Shape shape) {
  shape.insert(shape.begin(), count);
  return shape;
}

// A shape in which each digit is an axis, and the order that brings those to the front.
struct Split {
  Shape shape;
  std::vector<int64_t> order;
};

Split split_at(const Shape& shape, const GridMap& map) {
  Split split{.order = std::vector<int64_t>(map.size())};
  const auto add = [&](Expr extent) {
    if (extent == 1) return;
    split.order.push_back(std::ssize(split.shape));
    split.shape.push_back(extent);
  };
  std::vector<size_t> digits(map.size());
  std::iota(digits.begin(), digits.end(), 0);
  std::ranges::sort(digits, [&](size_t a, size_t b) {
    if (map[a].axis != map[b].axis) return map[a].axis < map[b].axis;
    return exact_quotient(map[a].step, map[b].step * map[b].extent).has_value();
  });
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    Expr rest = shape[axis];
    for (const size_t i : digits) {
      if (map[i].axis != axis) continue;
      add(exact_quotient(rest, map[i].step * map[i].extent).value());
      split.order[i] = std::ssize(split.shape);
      split.shape.push_back(map[i].extent);
      rest = map[i].step;
    }
    add(rest);
  }
  return split;
}

bool has_digit(const GridMap& map, int64_t axis) {
  return std::ranges::count(map, axis, &Digit::axis) > 0;
}

// Maps the grid from the result of a view or a reduction to its operand.
std::optional<GridMap> through(const Node& node, const Shape& from, GridMap map) {
  const graph::Attributes& a = node.attributes;
  for (Digit& digit : map) {
    const int64_t axis = digit.axis;
    if (node.op == Op::Reshape) {
      const Expr stride = digit.step * elements_after(node.type.shape, axis);
      const auto found = find_digit(from, stride, digit.extent);
      if (!found) return std::nullopt;
      digit = *found;
    } else if (node.op == Op::Permute) {
      digit.axis = a.axes[axis];
    } else if (kind(node.op) == OpKind::Reduction) {
      for (const int64_t dropped : a.axes) digit.axis += dropped <= digit.axis ? 1 : 0;
    } else if (from[axis] != node.type.shape[axis] ||
               (node.op == Op::Slice && (a.sizes[axis] != 0 || a.steps[axis] != 1))) {
      return std::nullopt;
    }
  }
  return map;
}

// Whether a broadcast makes the value the same in all matrices that the digits tell apart.
bool is_shared_by_batch(const Graph& graph, Value value, const GridMap& map) {
  const Node& node = graph[value];
  return std::ranges::all_of(map, [&](const Digit& digit) {
    return digit.axis >= std::ssize(node.type.shape) - 2 ||
           (node.op == Op::Broadcast && graph[node.operands[0]].type.shape[digit.axis] == 1);
  });
}

// The side of a matmul whose own axis has a digit: 0 for its rows, and 1 for its columns.
std::optional<size_t> side_of(const Node& node, const GridMap& map) {
  const int64_t rows = std::ssize(node.type.shape) - 2;
  if (has_digit(map, rows)) return 0;
  return has_digit(map, rows + 1) ? std::optional<size_t>(1) : std::nullopt;
}

std::optional<OperandGrids> matmul_grids(const Graph& graph, const Node& node, const GridMap& map) {
  OperandGrids maps(2, map);
  const auto side = side_of(node, map);
  if (!side) return maps;
  const bool has_columns = has_digit(map, std::ssize(node.type.shape) - 1);
  if ((side == 0U && has_columns) || !is_shared_by_batch(graph, node.operands[1 - *side], map))
    return std::nullopt;
  maps[1 - *side].reset();
  return maps;
}

// Whether the rows are one query, which sees every key even if the attention is causal.
bool is_last_query(const Graph& graph, const Node& node, const Selection& selection,
                   const GridMap& map) {
  const Expr keys = graph[node.operands[1]].type.shape[map[0].axis];
  return selection.range && selection.count == 1 && selection.range->start == keys - 1;
}

std::optional<OperandGrids> attention_grids(const Graph& graph, const Node& node,
                                            const Selection& selection, const GridMap& map) {
  const int64_t queries = std::ssize(node.type.shape) - 2;
  if (node.attributes.ragged || has_digit(map, queries + 1)) return std::nullopt;
  OperandGrids maps(node.operands.size(), map);
  maps[3].reset();
  if (!has_digit(map, queries)) return maps;

  if (map != GridMap{{queries, 1, node.type.shape[queries]}}) return std::nullopt;
  const bool keeps_positions = selection.range == Range{0, 1};
  if (node.attributes.causal && !keeps_positions && !is_last_query(graph, node, selection, map))
    return std::nullopt;
  maps[1].reset();
  maps[2].reset();
  return maps;
}

Value matmul_rows(Rewriter& out, Node node, const Shape& compact, const GridMap& map) {
  const auto side = side_of(node, map);
  if (!side) return out.matmul(node.operands[0], node.operands[1]);
  const int64_t axis = std::ssize(node.type.shape) - 2 + static_cast<int64_t>(*side);
  node.operands[*side] = fold_rows(out, node.operands[*side], axis);

  Value& other = node.operands[1 - *side];
  Shape shape = out.type(other).shape;
  std::copy(compact.begin() + 1, compact.end() - 2, shape.begin());
  if (shape != out.type(other).shape) other = out.broadcast(out[other].operands[0], shape);
  return unfold_rows(out, out.matmul(node.operands[0], node.operands[1]), axis, compact);
}

Value some_queries(Rewriter& out, Node node, const Selection& selection, const GridMap& map) {
  const int64_t axis = map[0].axis;
  const Shape compact = with_count(selection.count, without(node.type.shape, map));
  if (is_last_query(out.graph(), node, selection, map)) node.attributes.causal = false;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (i == 0 || i >= graph::kBias) node.operands[i] = fold_rows(out, node.operands[i], axis);
  }
  node.type.shape[axis] = selection.count;
  return unfold_rows(out, out.add(std::move(node)), axis, compact);
}

// table[grid..., rest...] to [count, rest...], for those digits of the selection that it has.
Value look_up(Rewriter& out, Value table, const Selection& selection,
              const std::vector<size_t>& digits) {
  const graph::Type type = out.type(table);
  const Shape shape =
      with_count(selection.count, {type.shape.begin() + std::ssize(digits), type.shape.end()});
  if (const auto& range = selection.range) {
    Shape starts(shape.size());
    std::vector<int64_t> steps(shape.size(), 1);
    starts[0] = range->start;
    steps[0] = range->step;
    return out.slice(table, starts, steps, shape);
  }
  Node gather{Op::Gather, {type.dtype, shape}, {table}, selection.lookup, selection.location};
  const Shape column = with_count(selection.count, Shape(shape.size() - 1, 1));
  for (const size_t digit : digits) {
    const Value coordinate = out.reshape(selection.coordinate(digit), column);
    gather.operands.push_back(out.broadcast(coordinate, shape));
    gather.attributes.axes.push_back(graph::kIndexed);
  }
  for (int64_t axis = 1; axis < std::ssize(shape); ++axis) gather.attributes.axes.push_back(axis);
  return out.add(std::move(gather));
}

// The order that takes the first axis to just ahead of `axis` of the others.
std::vector<int64_t> first_moved_to(int64_t axis, size_t rank) {
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  return order;
}

Shape permuted(const Shape& shape, const std::vector<int64_t>& order) {
  Shape result;
  for (const int64_t axis : order) result.push_back(shape[axis]);
  return result;
}

// Undoes a permute by `order` of something of this shape, and any reshapes after that.
Value unpermute(Rewriter& out, Value value, const Shape& shape, const std::vector<int64_t>& order) {
  std::vector<int64_t> inverse(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return out.permute(out.reshape(value, permuted(shape, order)), inverse);
}

}  // namespace

std::optional<Digit> find_digit(const Shape& shape, Expr stride, Expr extent) {
  for (int64_t axis = std::ssize(shape); axis-- > 0;) {
    const auto step = exact_quotient(stride, elements_after(shape, axis));
    if (step && exact_quotient(shape[axis], *step * extent)) return Digit{axis, *step, extent};
  }
  return std::nullopt;
}

Shape without(Shape shape, const GridMap& map) {
  for (const Digit& digit : map)
    shape[digit.axis] = exact_quotient(shape[digit.axis], digit.extent).value();
  return shape;
}

Value digits_first(Rewriter& out, Value whole, const GridMap& map) {
  Shape shape = out.type(whole).shape;
  const Split split = split_at(shape, map);
  shape = without(shape, map);
  for (size_t i = map.size(); i-- > 0;) shape.insert(shape.begin(), map[i].extent);
  return out.reshape(out.permute(out.reshape(whole, split.shape), split.order), shape);
}

Value digits_back(Rewriter& out, Value value, const GridMap& map, const Shape& shape) {
  const Split split = split_at(shape, map);
  return out.reshape(unpermute(out, value, split.shape, split.order), shape);
}

Value pick(Rewriter& out, Value whole, const Selection& selection, const GridMap& map) {
  const Shape compact = with_count(selection.count, without(out.type(whole).shape, map));
  if (out[whole].op == Op::Broadcast) whole = out[whole].operands[0];
  const Shape shape = out.type(whole).shape;
  GridMap varying;
  std::vector<size_t> digits;
  for (size_t i = 0; i < map.size(); ++i) {
    if (shape[map[i].axis] == 1) continue;
    varying.push_back(map[i]);
    digits.push_back(i);
  }
  const Value rows = digits.empty()
                         ? out.reshape(whole, with_count(1, shape))
                         : look_up(out, digits_first(out, whole, varying), selection, digits);
  return out.broadcast(rows, compact);
}

std::optional<OperandGrids> operand_grids(const Graph& graph, const Node& node,
                                          const Selection& selection, const GridMap& map) {
  OperandGrids alike(node.operands.size(), map);
  if ((node.op == Op::Div || node.op == Op::Rem) && is_integer(node.type.dtype))
    return std::nullopt;
  if (is_elementwise(node.op)) return alike;
  if (node.op == Op::Concat || node.op == Op::Scan)
    return has_digit(map, node.attributes.axes[0]) ? std::nullopt : std::optional(alike);
  if (node.op == Op::Hadamard)
    return has_digit(map, std::ssize(node.type.shape) - 1) ? std::nullopt : std::optional(alike);
  if (node.op == Op::Matmul) return matmul_grids(graph, node, map);
  if (node.op == Op::PackedMatmul && !graph::has_experts(node.operands.size()) &&
      !has_digit(map, 1))
    return OperandGrids{map, std::nullopt, std::nullopt, std::nullopt};
  if (node.op == Op::Attention) return attention_grids(graph, node, selection, map);
  const bool is_view = kind(node.op) == OpKind::View && node.op != Op::Windows;
  if (!is_view && kind(node.op) != OpKind::Reduction) return std::nullopt;
  const auto inner = through(node, graph[node.operands[0]].type.shape, map);
  return inner ? std::optional(OperandGrids{inner}) : std::nullopt;
}

Value compute_rows(Rewriter& out, Node node, const Selection& selection, const GridMap& map) {
  const Shape compact = with_count(selection.count, without(node.type.shape, map));
  if (node.op == Op::Matmul) return matmul_rows(out, std::move(node), compact, map);
  if (node.op == Op::PackedMatmul) {
    node.operands[0] = fold_rows(out, node.operands[0], 0);
    return unfold_rows(out, out.packed_matmul(node.operands, node.attributes.number == 1), 0,
                       compact);
  }
  if (node.op == Op::Attention && has_digit(map, std::ssize(node.type.shape) - 2))
    return some_queries(out, std::move(node), selection, map);

  graph::Attributes& a = node.attributes;
  for (int64_t& axis : a.axes) ++axis;
  if (node.op == Op::Permute) a.axes.insert(a.axes.begin(), 0);
  if (node.op == Op::Slice) {
    a.sizes.insert(a.sizes.begin(), 0);
    a.steps.insert(a.steps.begin(), 1);
  }
  node.type.shape = compact;
  return out.add(std::move(node));
}

Value fold_rows(Rewriter& out, Value compact, int64_t axis) {
  Shape shape = out.type(compact).shape;
  const Value moved = out.permute(compact, first_moved_to(axis, shape.size()));
  shape[axis + 1] = shape[0] * shape[axis + 1];
  return out.reshape(moved, {shape.begin() + 1, shape.end()});
}

Value unfold_rows(Rewriter& out, Value folded, int64_t axis, const Shape& compact) {
  return unpermute(out, folded, compact, first_moved_to(axis, compact.size()));
}

}  // namespace fw::passes
