#include "passes/cast_standard.h"

#include <algorithm>

#include "passes/rewrite.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;

// Whether a node's value is sure to have no more precision than its dtype.
bool is_rounded(const Node& node, const std::vector<bool>& rounded) {
  if (compute_type(node.type.dtype) == node.type.dtype) return true;
  const OpKind k = kind(node.op);
  if (k == OpKind::View || k == OpKind::Concat || k == OpKind::Gather) {
    return std::ranges::all_of(node.operands, [&](Value x) { return rounded[x]; });
  }
  return k == OpKind::Source || k == OpKind::Result || k == OpKind::Irregular ||
         node.op == Op::Cast || node.op == Op::Bitcast;
}

}  // namespace

int64_t cast_standard(Graph& graph) {
  std::vector<bool> rounded;
  return rewrite(graph, [&](const Node& node, Rewriter& out) -> std::optional<Value> {
    if (node.op == Op::Cast) {
      const Value x = node.operands[0];
      if (out[x].type == node.type && rounded[x]) return x;
    }
    rounded.push_back(is_rounded(node, rounded));
    return std::nullopt;
  });
}

}  // namespace fw::passes
