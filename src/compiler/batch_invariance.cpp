#include "compiler/batch_invariance.h"

#include <algorithm>
#include <vector>

namespace fw::compiler {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;

// Whether some matmul's rows are 8-bit codes that the graph makes, scaled or not.
bool rounds_activations(const Graph& graph) {
  std::vector<bool> is_rounded;
  const auto holds_codes = [&](graph::Value value) -> bool { return is_rounded[value]; };
  for (const Node& node : graph.nodes) {
    if (node.op == Op::PackedMatmul || (node.op == Op::Matmul && holds_codes(node.operands[0])))
      return true;
    const bool encodes =
        node.op == Op::Cast && size_of(node.type.dtype) == 1 && node.type.dtype != DType::Bool;
    const bool passes_on =
        node.op == Op::Cast || node.op == Op::Mul || kind(node.op) == graph::OpKind::View;
    is_rounded.push_back(encodes || (passes_on && std::ranges::any_of(node.operands, holds_codes)));
  }
  return false;
}

}  // namespace

lower::cpu::BatchInvariance batch_invariance(const Graph& graph) {
  using enum lower::cpu::BatchInvariance;
  if (std::ranges::count(graph.nodes, Op::PagedAttention, &Node::op) == 0) return None;
  return rounds_activations(graph) ? Strict : WhereFree;
}

}  // namespace fw::compiler
