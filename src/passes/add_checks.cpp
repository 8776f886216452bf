#include "passes/add_checks.h"

#include <unordered_set>

#include "graph/obligations.h"
#include "passes/rewrite.h"

namespace fw::passes {

int64_t add_checks(graph::Graph& graph) {
  std::unordered_set<sym::Condition> checked = {sym::Condition(true)};
  int64_t added = 0;
  rewrite(graph, [&](const graph::Node& node, Rewriter& out) {
    if (node.op == graph::Op::Check) checked.insert(node.attributes.condition);
    const sym::Condition needed = obligation(out.graph(), node);
    if (checked.insert(needed).second) {
      out.check(needed, "its shape was worked out for other sizes", Failure::Assumption);
      ++added;
    }
    return std::nullopt;
  });
  return added;
}

}  // namespace fw::passes
