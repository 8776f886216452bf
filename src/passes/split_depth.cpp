#include "passes/split_depth.h"

#include <algorithm>
#include <optional>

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

constexpr int64_t kParts = 16;
constexpr int64_t kShortestPart = 256;
constexpr int64_t kLeastProducts = 1 << 17;
// A result with more rows or columns than this has tasks enough.
constexpr int64_t kLongestSide = 192;

// A depth that is known only at run time is taken for a number of samples, and so for long, if the
// product sums over them as a weight's gradient does.
bool is_worth_splitting(const Graph& graph, const Node& node) {
  if (node.op != Op::Matmul || (node.type.dtype != DType::F32 && node.type.dtype != DType::F64))
    return false;
  const Expr rows = node.type.shape.end()[-2];
  const Expr columns = node.type.shape.back();
  const Node& left = graph[node.operands[0]];
  const Expr depth = left.type.shape.back();
  const auto is_quantized = [&](Value x) { return graph[under_views(graph, x)].op == Op::Cast; };
  const bool is_long = depth.constant() ? sym::proves_le(kParts * kShortestPart, depth) &&
                                              sym::proves_le(kLeastProducts, rows * columns * depth)
                                        : left.op == Op::Permute && left.type.rank() == 2;
  return is_long && node.type.is_static() && node.type.elements() == rows * columns &&
         sym::proves_le(sym::max(rows, columns), kLongestSide) &&
         std::ranges::none_of(node.operands, is_quantized);
}

Value in_parts(Rewriter& out, const Node& node) {
  const Expr rows = node.type.shape.end()[-2];
  const Expr columns = node.type.shape.back();
  const Expr depth = out.type(node.operands[0]).shape.back();
  const Value a = out.reshape(node.operands[0], {rows, depth});
  const Value b = out.reshape(node.operands[1], {depth, columns});
  const auto of_a = [&](Expr first, Expr count) {
    return out.slice(a, {0, first}, {1, 1}, {rows, count});
  };
  const auto of_b = [&](Expr first, Expr count) {
    return out.slice(b, {first, 0}, {1, 1}, {count, columns});
  };

  const Expr length = depth / kParts;
  const Expr whole = length * kParts;
  const Value products =
      out.matmul(out.move_axis(out.reshape(of_a(0, whole), {rows, kParts, length}), 1, 0),
                 out.reshape(of_b(0, whole), {kParts, length, columns}));
  Value total = out.reduce(Op::Sum, products, {0});
  if (whole != depth) {
    const Expr rest = depth % kParts;
    total = out.elementwise(Op::Add, {total, out.matmul(of_a(whole, rest), of_b(whole, rest))});
  }
  return out.reshape(total, node.type.shape);
}

}  // namespace

void split_depth(Graph& graph, Journal& journal) {
  const auto suits = [&](const Node& node) { return is_worth_splitting(graph, node); };
  if (std::ranges::none_of(graph.nodes, suits)) return;
  const Frozen frozen(graph);
  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    const Node& source = out.source()[original];
    if (!is_worth_splitting(out.source(), source) || frozen.is_derived(source.operands[1]))
      return std::nullopt;
    journal.note(kSplitDepth, node);
    return in_parts(out, node);
  });
}

}  // namespace fw::passes
