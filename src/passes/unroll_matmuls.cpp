#include "passes/unroll_matmuls.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "passes/inspect.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

constexpr int64_t kLongestSide = 4;
constexpr int64_t kFewestResults = 4096;

bool is_tiny(const Graph& graph, const Node& node) {
  if (node.op != Op::Matmul || (node.type.dtype != DType::F32 && node.type.dtype != DType::F64))
    return false;
  const graph::Shape& left = graph[node.operands[0]].type.shape;
  return left.back().constant() && sym::proves_le(left.back(), kLongestSide) &&
         sym::proves_le(sym::min(left.end()[-2], node.type.shape.back()), kLongestSide) &&
         sym::proves_le(kFewestResults, node.type.elements());
}

Value unrolled(Rewriter& out, const Node& node) {
  const size_t rank = node.type.rank();
  const auto line = [&](Value matrix, size_t axis, int64_t step) {
    graph::Shape starts(rank, 0);
    graph::Shape shape = out.type(matrix).shape;
    starts[axis] = step;
    shape[axis] = 1;
    return out.broadcast(out.slice(matrix, starts, std::vector<int64_t>(rank, 1), shape),
                         node.type.shape);
  };
  const int64_t depth = out.type(node.operands[0]).shape.back().constant().value();
  Value sum = splat(out, graph::Scalar::from_bits(node.type.dtype, 0), node.type.shape);
  for (int64_t k = 0; k < depth; ++k) {
    const Value term = out.elementwise(
        Op::Mul, {line(node.operands[0], rank - 1, k), line(node.operands[1], rank - 2, k)});
    sum = out.elementwise(Op::Add, {sum, term});
  }
  return sum;
}

}  // namespace

void unroll_matmuls(Graph& graph, Journal& journal) {
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) { return is_tiny(graph, node); }))
    return;
  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    if (!is_tiny(out.source(), out.source()[original])) return std::nullopt;
    journal.note(kUnrollMatmuls, node);
    return unrolled(out, node);
  });
}

}  // namespace fw::passes
