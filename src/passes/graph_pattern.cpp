#include "passes/graph_pattern.h"

#include <algorithm>
#include <map>

#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;

// Given operands with the same elements in the same order, whether the results have them too.
bool acts_alike(const Graph& ours, const Node& model, const Graph& theirs, const Node& node) {
  if (node.type.dtype != model.type.dtype || node.type.elements() != model.type.elements())
    return false;
  if (node.op == Op::Broadcast || kind(node.op) == OpKind::Reduction) {
    return runs_of(ours, model) == runs_of(theirs, node);
  }
  if (node.attributes != model.attributes) return false;
  const auto same_type = [&](Value a, Value b) { return ours[a].type == theirs[b].type; };
  return is_elementwise(node.op) || kind(node.op) == OpKind::Source ||
         (node.type == model.type && std::ranges::equal(model.operands, node.operands, same_type));
}

// `describe` fills in what a node's term accepts, and says whether its op and operands count.
GraphPattern pattern_of(const Graph& graph, Skip skip, const auto& describe) {
  const Value root = under_reshapes(graph, graph.outputs.at(0).value);
  std::vector<Pattern> patterns;
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    const bool is_skipped =
        node.op == Op::Reshape || (node.op == Op::Broadcast && skip == Skip::ReshapesAndBroadcasts);
    if (is_skipped && value != root) {
      patterns.push_back(patterns[node.operands[0]]);
      continue;
    }
    Term term;
    if (node.op != Op::Input && describe(node, term)) {
      term.op = node.op;
      for (const Value operand : node.operands) term.operands.push_back(patterns[operand]);
    }
    patterns.emplace_back(std::move(term));
  }
  GraphPattern result{patterns[root]};
  for (const Value input : graph.inputs) result.variables.push_back(patterns[input]);
  return result;
}

// A term of its own for each place, because equal constants of the sketch may differ in the graph.
Pattern unshare_wildcards(const Pattern& pattern, const GraphPattern& all,
                          std::map<const Term*, Pattern>& done) {
  if (std::ranges::count(all.variables, pattern.term(), &Pattern::term) > 0) return pattern;
  if (!pattern->op) return variable();
  if (const auto known = done.find(pattern.term()); known != done.end()) return known->second;
  Term term = *pattern.term();
  for (Pattern& operand : term.operands) operand = unshare_wildcards(operand, all, done);
  return done.emplace(pattern.term(), Pattern(std::move(term))).first->second;
}

}  // namespace

GraphPattern loose_pattern(const Graph& graph) {
  GraphPattern result =
      pattern_of(graph, Skip::ReshapesAndBroadcasts, [](const Node& model, Term& term) {
        term.accepts = [dtype = model.type.dtype](const Graph&, const Node& node) {
          return node.type.dtype == dtype;
        };
        return kind(model.op) != OpKind::Source;
      });
  std::map<const Term*, Pattern> done;
  result.root = unshare_wildcards(result.root, result, done);
  return result;
}

GraphPattern exact_pattern(const Graph& graph) {
  return pattern_of(graph, Skip::Reshapes, [&graph](const Node& model, Term& term) {
    term.accepts = [&graph, &model](const Graph& theirs, const Node& node) {
      return acts_alike(graph, model, theirs, node);
    };
    return true;
  });
}

}  // namespace fw::passes
