#include "passes/apply_facts.h"

#include <algorithm>
#include <unordered_map>

#include "passes/rewriter.h"
#include "sym/facts.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;
using sym::Expr;

// Type rules compare sums and products by their form. They go on holding because only atoms are
// replaced, each by the same expression throughout.
class Simplifier {
 public:
  sym::Facts facts;
  int64_t changes = 0;

  Expr operator()(Expr size) {
    if (size.constant()) return size;
    if (size.kind() == sym::Kind::Add || size.kind() == sym::Kind::Mul) {
      std::vector<Expr> operands;
      for (const Expr operand : size.operands()) operands.push_back((*this)(operand));
      return with_operands(size, operands);
    }
    const auto [entry, is_new] = atoms_.try_emplace(size, size);
    if (is_new) entry->second = facts.simplify(size);
    if (is_new && entry->second != size) ++changes;
    return entry->second;
  }

  // The caller passes the inputs before any check has run.
  void keep(Expr size) {
    atoms_.emplace(size, size);
    for (const Expr operand : size.operands()) keep(operand);
  }

 private:
  std::unordered_map<Expr, Expr> atoms_;
};

// Whether the checks can all hold at once. If they cannot, the graph is left to fail when it runs.
bool checks_can_pass(const Graph& graph) {
  sym::Facts facts;
  try {
    for (const Node& node : graph.nodes) {
      if (node.op == Op::Check) facts.assume(node.attributes.condition);
    }
  } catch (const InvalidInput&) {
    return false;
  }
  return true;
}

}  // namespace

void apply_facts(Graph& graph, Journal& journal) {
  if (std::ranges::count(graph.nodes, Op::Check, &Node::op) == 0 || !checks_can_pass(graph)) return;
  Simplifier simplify;
  for (const Expr symbol : backed_symbols(graph)) simplify.facts.introduce(symbol);
  for (const Value input : graph.inputs)
    for_each_size(graph[input], [&](Expr e) { simplify.keep(e); });

  std::vector<Value> kept;
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    Node& node = graph.nodes[value];
    if (node.op != Op::Check) {
      const int64_t before = simplify.changes;
      replace_sizes(node, std::ref(simplify));
      if (simplify.changes != before) journal.note("apply_facts", node);
      for (const Expr symbol : node.attributes.binds) simplify.facts.introduce(symbol);
    } else if (simplify.facts.decide(node.attributes.condition) == sym::Truth::True) {
      journal.note("apply_facts", node);
      continue;
    } else {
      simplify.facts.assume(node.attributes.condition);
    }
    kept.push_back(value);
  }
  replace_output_sizes(graph, std::ref(simplify));
  reorder(graph, kept);
}

}  // namespace fw::passes
