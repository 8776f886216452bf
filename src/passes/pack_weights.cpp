#include "passes/pack_weights.h"

#include <array>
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
using sym::Expr;

bool widens_bytes(const Graph& graph, const Node& node) {
  return node.op == Op::Cast && node.type.dtype == DType::I32 &&
         graph[node.operands[0]].type.dtype == DType::I8;
}

int64_t steps_per_word(DType dtype) { return is_integer(dtype) ? 4 / size_of(dtype) : 1; }

// For each matrix that is only ever a table or the right operand of products, as it stands or
// transposed, the axis that gives their columns.
std::vector<std::optional<int64_t>> column_axes(const Graph& graph, const Frozen& frozen) {
  std::vector<int> uses = count_uses(graph);
  std::vector<std::array<int, 2>> votes(graph.nodes.size());
  std::vector<std::optional<int64_t>> axes(graph.nodes.size());
  for (Value value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (node.op == Op::Gather) --uses[node.operands[0]];
    if ((node.op == Op::Matmul || node.op == Op::Winograd) && !frozen.is_fixed(value))
      ++votes[node.operands[1]][1];
    if (node.type.rank() != 2) continue;
    for (const int64_t axis : {0, 1}) {
      if (uses[value] > 0 && votes[value][axis] == uses[value]) axes[value] = axis;
    }
    if (node.op == Op::Permute && axes[value])
      ++votes[node.operands[0]][node.attributes.axes[*axes[value]]];
    if (widens_bytes(graph, node) && axes[value]) ++votes[node.operands[0]][*axes[value]];
  }
  return axes;
}

}  // namespace

Value in_panels(graph::Builder& out, Value matrix, DType stored) {
  const graph::Type type = out.type(matrix);
  const Expr depth = type.shape[0];
  const Expr panels = sym::ceil_div(type.shape[1], kPackedWidth);
  const Expr spare = panels * kPackedWidth - type.shape[1];
  const auto cast = [&](Value x, DType to) {
    return out.type(x).dtype == to ? x : out.cast(x, to);
  };

  if (spare != 0) {
    const Value zeros = splat(out, graph::Scalar::from_bits(type.dtype, 0), {depth, spare});
    matrix = out.concat({matrix, zeros}, 1);
  }
  const int64_t steps = steps_per_word(stored);
  Value view = 0;
  if (steps == 1) {
    const Value columns = out.reshape(matrix, {depth, panels, kPackedWidth});
    view = view_of_panels(out, out.keep(cast(out.permute(columns, {1, 0, 2}), stored)));
  } else {
    const Value words = out.reshape(matrix, {depth / steps, steps, panels, kPackedWidth});
    const Value packed = out.keep(out.permute(words, {2, 0, 3, 1}));
    view = out.reshape(out.permute(packed, {1, 3, 0, 2}), {depth, panels * kPackedWidth});
  }
  return cast(spare == 0 ? view : out.slice(view, {0, 0}, {1, 1}, type.shape), type.dtype);
}

Value view_of_panels(graph::Builder& out, Value panels) {
  const graph::Shape shape = out.type(panels).shape;
  return out.reshape(out.permute(panels, {1, 0, 2}), {shape[1], shape[0] * kPackedWidth});
}

void pack_weights(Graph& graph, Journal& journal) {
  if (!has_frozen_inputs(graph)) return;
  const Frozen frozen(graph);
  const auto axes = column_axes(graph, frozen);
  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    const auto axis = axes[original];
    if (!axis || node.op == Op::Permute || !frozen.is_weight(original) ||
        sym::proves_lt(node.type.shape[*axis], kPackedWidth)) {
      return std::nullopt;
    }
    const bool fills_words =
        node.type.dtype == DType::I8 && node.type.shape[1 - *axis] % steps_per_word(DType::I8) == 0;
    if (!is_packable(node.type.dtype) && !fills_words) return std::nullopt;
    journal.note(kPackWeights, node);
    const auto exact_in = out.source()[under_views(out.source(), original)].attributes.frozen;
    const DType stored =
        exact_in && !fills_words && journal.allows(kNarrowWeights) ? *exact_in : node.type.dtype;
    if (stored != node.type.dtype) journal.note(kNarrowWeights, node);

    const auto turn = [&](Value x) { return axis == 1 ? x : out.permute(x, {1, 0}); };
    return turn(in_panels(out, turn(out.add(node)), stored));
  });
}

}  // namespace fw::passes
