#include "passes/splice.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Value;

bool is_tail(const Node& node) {
  return node.op == graph::Op::Copy && node.attributes.text == "tail";
}

Value apply_tail(Value x, Value core, const std::vector<Value>& tail, Rewriter& out) {
  const graph::Shape shape = out.type(x).shape;
  std::map<Value, Value> copies = {{core, x}};
  for (const Value original : tail) {
    Node node = out.source()[original];
    node.type.shape = shape;
    for (Value& operand : node.operands) {
      operand = copies.contains(operand)
                    ? copies.at(operand)
                    : spread(out, out.copy_of(under_views(out.source(), operand)), shape);
    }
    x = copies[original] = out.add(std::move(node));
  }
  return x;
}

}  // namespace

std::vector<Value> find_tail(const Graph& graph, const std::vector<int>& uses,
                             const std::vector<std::vector<Value>>& users, Value core) {
  std::vector<Value> members = {core};
  std::set<Value> pending(users[core].begin(), users[core].end());
  int open_uses = uses[core];
  size_t complete = 1;
  while (!pending.empty()) {
    const Value value = pending.extract(pending.begin()).value();
    const Node& node = graph[value];
    const auto is_member = [&](Value x) { return std::ranges::binary_search(members, x); };
    const auto fits = [&](Value x) { return is_member(x) || is_uniform(graph, x); };
    if (!is_elementwise(node.op) || !std::ranges::all_of(node.operands, fits)) break;

    open_uses -= static_cast<int>(std::ranges::count_if(node.operands, is_member));
    members.push_back(value);
    if (open_uses == 0 && node.type.dtype == graph[core].type.dtype) complete = members.size();
    open_uses += uses[value];
    pending.insert(users[value].begin(), users[value].end());
  }
  return {members.begin() + 1, members.begin() + static_cast<ptrdiff_t>(complete)};
}

bool has_tail(const Graph& replacement) { return std::ranges::any_of(replacement.nodes, is_tail); }

Value splice(const Graph& replacement, const std::vector<Value>& inputs, Value core,
             const std::vector<Value>& tail, Rewriter& out) {
  std::vector<Value> copies;
  auto next_input = inputs.begin();
  for (Node node : replacement.nodes) {
    for (Value& operand : node.operands) operand = copies[operand];
    node.location = nullptr;  // so that it gets the model's line
    if (node.op == graph::Op::Input) {
      copies.push_back(out.reshape(*next_input++, node.type.shape));
    } else {
      copies.push_back(is_tail(node) ? apply_tail(node.operands[0], core, tail, out)
                                     : out.add(std::move(node)));
    }
  }
  return copies[replacement.outputs.at(0).value];
}

}  // namespace fw::passes
