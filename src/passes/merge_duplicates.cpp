#include "passes/merge_duplicates.h"

#include <string_view>
#include <unordered_map>

#include "passes/rewrite.h"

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

int64_t merge_duplicates(Graph& graph) {
  std::unordered_multimap<size_t, Value> seen;
  return rewrite(graph, [&](const Node& node, Rewriter& out) -> std::optional<Value> {
    if (node.op == Op::Input || kind(node.op) == graph::OpKind::Call) return std::nullopt;
    const size_t key = hash(node);
    for (auto [it, end] = seen.equal_range(key); it != end; ++it) {
      if (!same_value(out[it->second], node)) continue;
      if (node.op == Op::Bind) {
        out.rebind(node.attributes.binds[0], out[it->second].attributes.binds[0]);
      }
      return it->second;
    }
    seen.emplace(key, out.next());
    return std::nullopt;
  });
}

}  // namespace fw::passes
