#include "passes/split_frozen.h"

#include <numeric>
#include <utility>

#include "passes/frozen.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

// For each value, whether each call needs it, or the preparation, or both.
struct Needs {
  std::vector<bool> by_call;
  std::vector<bool> ahead;
  std::vector<bool> is_cut;  // a call that needs it gets it as an input

  [[nodiscard]] bool is_constant(Value value) const { return by_call[value] && is_cut[value]; }
};

Needs find_needs(const Graph& graph) {
  const Frozen frozen(graph);
  const std::vector<bool> none(graph.nodes.size());
  Needs needs{none, none, none};
  for (const graph::Output& output : graph.outputs) needs.by_call[output.value] = true;
  for (const graph::Write& write : graph.writes) needs.by_call[write.value] = true;

  for (Value value = graph.nodes.size(); value-- > 0;) {
    const Node& node = graph[value];
    // Whether another unused node goes is for drop_unused to say.
    if (!frozen.is_derived(value)) needs.by_call[value] = true;
    const bool is_free = node.op == Op::Input || kind(node.op) == graph::OpKind::View;
    needs.is_cut[value] = frozen.is_weight(value) && !is_free;
    if (needs.is_constant(value)) needs.ahead[value] = true;
    for (const Value operand : node.operands) {
      if (needs.ahead[value]) needs.ahead[operand] = true;
      if (needs.by_call[value] && !needs.is_cut[value]) needs.by_call[operand] = true;
    }
  }
  return needs;
}

Node input_like(const Node& node, std::string name) {
  return {Op::Input,
          node.type,
          {},
          {.strides = graph::contiguous_strides(node.type.shape), .text = std::move(name)},
          node.location};
}

std::vector<Value> positions_of(const std::vector<bool>& flags) {
  std::vector<Value> found;
  for (Value value = 0; value < flags.size(); ++value) {
    if (flags[value]) found.push_back(value);
  }
  return found;
}

// For each derived value, the name of the first frozen input under it.
std::vector<const std::string*> names_of(const Graph& graph) {
  std::vector<const std::string*> names;
  for (const Node& node : graph.nodes) {
    const std::string* name = node.attributes.frozen ? &node.attributes.text : nullptr;
    for (const Value operand : node.operands) name = name != nullptr ? name : names[operand];
    names.push_back(name);
  }
  return names;
}

// Keeps only the flagged inputs, and returns their numbers.
std::vector<size_t> choose_inputs(Graph& graph, const std::vector<bool>& flags) {
  std::vector<size_t> numbers(graph.inputs.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::erase_if(numbers, [&](size_t number) { return !flags[graph.inputs[number]]; });
  std::erase_if(graph.inputs, [&](Value input) { return !flags[input]; });
  for (const Value input : graph.inputs) graph.nodes[input].attributes.frozen.reset();
  return numbers;
}

}  // namespace

Preparation split_frozen(Graph& graph) {
  Needs needs = find_needs(graph);
  Preparation result{.graph = {.nodes = graph.nodes, .inputs = graph.inputs}};
  std::vector<Value> constants;
  const auto names = names_of(graph);
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    if (!needs.is_constant(value)) continue;
    constants.push_back(value);
    result.constants.push_back({*names[value], graph[value].type});
  }
  Graph& ahead = result.graph;
  result.sources = choose_inputs(ahead, needs.ahead);
  result.kept = choose_inputs(graph, needs.by_call);

  // In both graphs, the inputs come first.
  graph.inputs.insert(graph.inputs.begin(), constants.begin(), constants.end());
  std::vector<Value> order = graph.inputs;
  std::vector<Value> order_ahead = ahead.inputs;
  for (size_t i = 0; i < constants.size(); ++i) {
    const Value value = constants[i];
    graph.nodes[value] = input_like(graph[value], result.constants[i].name);
    ahead.inputs.push_back(order_ahead.emplace_back(ahead.nodes.size()));
    ahead.writes.push_back({ahead.nodes.size(), value});
    ahead.nodes.push_back(graph[value]);
  }
  for (const Value value : positions_of(needs.by_call)) {
    if (graph[value].op != Op::Input) order.push_back(value);
  }
  for (const Value value : positions_of(needs.ahead)) {
    if (ahead[value].op != Op::Input) order_ahead.push_back(value);
  }
  reorder(graph, order);
  reorder(ahead, order_ahead);
  return result;
}

}  // namespace fw::passes
