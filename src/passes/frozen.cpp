#include "passes/frozen.h"

#include <algorithm>

namespace fw::passes {
namespace {

using graph::Node;
using graph::Op;
using graph::Value;

constexpr int64_t kMostBytes = int64_t{1} << 60;

bool may_be_fixed(const Node& node) {
  if (is_statement(node.op) || node.op == Op::Result) return false;
  bool is_static = node.op != Op::Input || node.attributes.frozen;
  for_each_size(node, [&](sym::Expr size) { is_static = is_static && size.constant(); });
  return is_static;
}

int64_t bytes_of(const graph::Type& type) {
  double bytes = static_cast<double>(size_of(type.dtype));
  for (const sym::Expr size : type.shape) bytes *= static_cast<double>(size.constant().value());
  return static_cast<int64_t>(std::clamp<double>(bytes, 0, kMostBytes));
}

}  // namespace

Frozen::Frozen(const graph::Graph& graph) : origins_(graph.nodes.size()) {
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    if (!may_be_fixed(node) ||
        !std::ranges::all_of(node.operands, [&](Value x) { return is_fixed(x); })) {
      continue;
    }
    const int64_t own = bytes_of(node.type);
    int64_t bytes = node.op == Op::Input ? own : 0;
    for (const Value x : node.operands) bytes = std::min(bytes + origins_[x].bytes, kMostBytes);
    if (is_kept(node)) bytes = own;
    origins_[value] = {.is_fixed = true, .is_weight = own > 0 && own <= bytes, .bytes = bytes};
  }
}

bool has_frozen_inputs(const graph::Graph& graph) {
  return std::ranges::any_of(
      graph.inputs, [&](Value input) { return graph[input].attributes.frozen.has_value(); });
}

}  // namespace fw::passes
