#include "passes/live_rows.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::kBias;
using graph::kIndexed;
using graph::Node;
using graph::Op;
using graph::Scalar;
using graph::Shape;
using graph::Value;
using sym::Expr;

// A key whose bias is this far below another's has a weight of exactly 0, unless its score is
// higher by as much. So -1e9 hides a key, and -10,000 does not.
constexpr double kHiddenBelow = -0x1p29;

std::vector<int64_t> axes_between(size_t first, size_t end) {
  std::vector<int64_t> axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value integer(Rewriter& out, int64_t number, const Shape& shape) {
  return splat(out, Scalar::from_bits(DType::I64, number), shape);
}

// A value whose axes become those of `shape` that are listed, and which repeats along the others.
Value spread_over(Rewriter& out, Value value, const std::vector<int64_t>& axes,
                  const Shape& shape) {
  Shape small(shape.size(), 1);
  for (const int64_t axis : axes) small[axis] = shape[axis];
  return out.broadcast(out.reshape(value, small), shape);
}

// Exactly one element along each of these invariant axes, even where there was none.
Value collapse(Rewriter& out, Value value, Axes axes) {
  value = shrink(out, value, axes);
  Shape shape = out.type(value).shape;
  std::vector<int64_t> uncertain;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (axes[axis] && std::exchange(shape[axis], 1) != 1) uncertain.push_back(axis);
  }
  return uncertain.empty() ? value
                           : out.reshape(out.reduce(Op::ReduceMax, value, uncertain), shape);
}

Value look_up(Rewriter& out, Value table, std::vector<Value> indices, std::vector<int64_t> axes) {
  return out.gather(table, std::move(indices), std::move(axes), false, Failure::Invalid);
}

Expr fresh_symbol(const graph::Graph& graph, sym::Interval bounds) {
  std::vector<Expr> taken = backed_symbols(graph);
  std::ranges::copy(unbacked_symbols(graph), std::back_inserter(taken));
  std::string name = "live";
  while (std::ranges::count(taken, name, &Expr::name) > 0) name += '_';
  return sym::symbol(name, bounds);
}

}  // namespace

Shape Tokens::grid() const { return sequences == 1 ? Shape{length} : Shape{sequences, length}; }

std::optional<GridMap> Tokens::leading(const Shape& shape) const {
  std::vector<int64_t> axes = axes_between(0, shape.size());
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  if (axes.empty()) return std::nullopt;
  const int64_t a = axes[0];
  if (sequences == 1) return along(shape, a);
  if (shape[a] == sequences * length) return GridMap{{a, length, sequences}, {a, 1, length}};
  if (axes.size() < 2) return std::nullopt;
  for (const auto& [outer, inner] : {std::pair(a, axes[1]), std::pair(axes[1], a)}) {
    if (shape[outer] == sequences && shape[inner] == length)
      return GridMap{{outer, 1, sequences}, {inner, 1, length}};
  }
  return std::nullopt;
}

std::optional<GridMap> Tokens::along(const Shape& shape, int64_t axis) const {
  if (shape[axis] != length) return std::nullopt;
  if (sequences == 1) return GridMap{{axis, 1, length}};
  const Expr heads = shape[0] / sequences;
  if (shape.size() < 3 || heads * sequences != shape[0]) return std::nullopt;
  return GridMap{{0, heads, sequences}, {axis, 1, length}};
}

Value any_in_row(Rewriter& out, Value bools, Axes invariant, const GridMap& map,
                 const Tokens& tokens) {
  const Value rows = digits_first(out, shrink(out, bools, apart_from(invariant, map)), map);
  const auto others = axes_between(map.size(), out.type(rows).rank());
  return out.reshape(out.reduce(Op::ReduceMax, rows, others), {tokens.sequences, tokens.length});
}

Value attended_keys(Rewriter& out, Value bias, Axes invariant, const GridMap& map,
                    const Tokens& tokens) {
  bias = shrink(out, bias, apart_from(invariant, map));
  const graph::Type type = out.type(bias);
  const auto number = [&](double x) {
    return splat(out, Scalar::from_real(type.dtype, x), type.shape);
  };
  const Value peak = out.reduce(Op::ReduceMax, bias, {std::ssize(type.shape) - 1});
  const Value below = out.elementwise(
      Op::Sub, {bias, spread_over(out, peak, axes_between(0, type.rank() - 1), type.shape)});
  const Value hidden = out.elementwise(
      Op::Or,
      {out.elementwise(Op::LessEqual, {below, number(kHiddenBelow)}),
       out.elementwise(Op::Equal, {bias, number(-std::numeric_limits<double>::infinity())})});
  return any_in_row(out, out.elementwise(Op::Not, {hidden}), {}, map, tokens);
}

LiveRows::LiveRows(Rewriter& out, Tokens tokens, const std::vector<Value>& masks,
                   const std::vector<Value>& probes)
    : out_(out), tokens_(tokens) {
  const auto [sequences, length] = tokens;
  const Shape grid = {sequences, length};
  const Value position = spread_over(out, out.iota(length), {1}, grid);
  live_ = out.elementwise(Op::Equal, {position, integer(out, 0, grid)});
  for (const Value mask : masks) live_ = out.elementwise(Op::Or, {live_, mask});

  const Value in_line = out.reshape(live_, {sequences * length});
  const Expr all = sequences * length;
  const Value so_far = out.scan(Op::Sum, out.cast(in_line, DType::I64), 0);
  const Value before = out.concat({integer(out, 0, {1}), so_far}, 0);
  row_ = out.reshape(out.elementwise(Op::Sub, {so_far, integer(out, 1, {all})}), grid);
  const Value starts = out.elementwise(
      Op::Mul, {out.iota(sequences + 1), spread(out, out.size(length), {sequences + 1})});
  bounds_ = look_up(out, before, {starts}, {kIndexed});

  Value total = out.reshape(out.slice(before, {all}, {1}, {1}), {});
  for (const Value probe : probes) total = out.elementwise(Op::Add, {total, probe});
  const Expr fewest = sequences * sym::min(length, 1);
  const Expr count = fresh_symbol(out.source(), {bounds(fewest).low, bounds(all).high});
  out.bind(total, count);

  const Value tokens_in_line = out.repeat(in_line, count);
  const Value each = spread(out, out.size(length), {count});
  std::vector<Value> coordinates = {tokens_in_line};
  if (sequences != 1) {
    coordinates = {out.elementwise(Op::Div, {tokens_in_line, each}),
                   out.elementwise(Op::Rem, {tokens_in_line, each})};
  }
  selection_ = {.count = count, .coordinate = [=](size_t digit) { return coordinates[digit]; }};

  const Value firsts = spread_over(out, out.slice(bounds_, {0}, {1}, {sequences}), {0}, grid);
  const Value rows = out.elementwise(Op::Min, {out.elementwise(Op::Add, {firsts, position}),
                                               spread(out, out.size(count - 1), grid)});
  positions_ = look_up(out, coordinates.back(), {rows}, {kIndexed});
}

Value LiveRows::expand(Value compact, const GridMap& map, const Shape& shape,
                       std::optional<Value> mask) {
  const graph::Type type = out_.type(compact);
  Shape whole = tokens_.grid();
  const std::vector<int64_t> grid = axes_between(0, whole.size());
  whole.insert(whole.end(), type.shape.begin() + 1, type.shape.end());
  std::vector<int64_t> axes = axes_between(grid.size() - 1, whole.size());
  axes[0] = kIndexed;
  const Value rows = look_up(out_, compact, {spread_over(out_, row_, grid, whole)}, axes);
  const Value masked =
      out_.elementwise(Op::Where, {spread_over(out_, mask.value_or(live_), grid, whole), rows,
                                   splat(out_, Scalar::from_bits(type.dtype, 0), whole)});
  return digits_back(out_, masked, map, shape);
}

Value LiveRows::attend(Node attention, const std::vector<Axes>& invariant, const GridMap& map) {
  std::vector<Value>& operands = attention.operands;
  const int64_t queries = map.back().axis;
  Shape compact = out_.type(operands[0]).shape;
  compact.back() = attention.type.shape.back();
  for (size_t i = 0; i < 3; ++i) operands[i] = fold_rows(out_, operands[i], queries);
  for (size_t i = kBias; i < operands.size(); ++i)
    operands[i] = packed_mask(operands[i], invariant[i - kBias], map);
  operands.push_back(bounds_);
  attention.attributes.ragged = true;
  attention.type.shape = out_.type(operands[2]).shape;
  return unfold_rows(out_, out_.add(std::move(attention)), queries, compact);
}

// [sequences, heads..., length, length], with each sequence's live tokens first.
Value LiveRows::packed_mask(Value mask, Axes invariant, const GridMap& map) {
  const GridMap sequence(map.begin(), map.end() - 1);
  Shape shape = without(out_.type(mask).shape, sequence);
  shape.insert(shape.begin(), tokens_.sequences);
  const Value small = collapse(out_, mask, apart_from(invariant, sequence));
  Shape packed = without(out_.type(small).shape, sequence);
  packed.insert(packed.begin(), tokens_.sequences);
  const Value table = out_.reshape(digits_first(out_, small, sequence), packed);

  std::vector<int64_t> axes = axes_between(0, packed.size());
  std::vector<Value> indices;
  for (int64_t& axis : std::span(axes).last(2)) {
    if (packed[axis] == 1) continue;
    indices.push_back(spread_over(out_, positions_, {0, axis}, packed));
    axis = kIndexed;
  }
  return out_.broadcast(indices.empty() ? table : look_up(out_, table, indices, axes), shape);
}

}  // namespace fw::passes
