#include "passes/merge_duplicates.h"

#include <string_view>

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

size_t hash(const Node& node) {
  const graph::Attributes& a = node.attributes;
  size_t total =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(a.data.data()), a.data.size()});
  const auto mix = [&](size_t part) { total = (total ^ part) * 0x9e3779b97f4a7c15; };
  mix(static_cast<size_t>(node.op));
  mix(a.number);
  for (const Value operand : node.operands) mix(operand);
  for (const int64_t axis : a.axes) mix(axis);
  graph::for_each_size(node, [&](sym::Expr size) { mix(size.hash()); });
  return total;
}

// Two binds of one value are the same, whatever they call it.
bool same_value(const Node& a, const Node& b) {
  return a.op == b.op && a.operands == b.operands && a.type == b.type &&
         (a.op == Op::Bind || a.attributes == b.attributes);
}

}  // namespace

std::optional<Value> DuplicateMerger::merge(const Node& node, Rewriter& out) const {
  for (auto [it, end] = seen_.equal_range(hash(node)); it != end; ++it) {
    const Value earlier = it->second;
    if (!same_value(out[earlier], node)) continue;
    if (node.op == Op::Bind) out.rebind(node.attributes.binds[0], out[earlier].attributes.binds[0]);
    return earlier;
  }
  return std::nullopt;
}

void DuplicateMerger::note(const Graph& graph, Value value) {
  const Node& node = graph[value];
  if (node.op != Op::Input && kind(node.op) != graph::OpKind::Call)
    seen_.emplace(hash(node), value);
}

}  // namespace fw::passes
