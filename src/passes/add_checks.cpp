#include "passes/add_checks.h"

#include <unordered_set>

#include "graph/obligations.h"
#include "passes/rewriter.h"

namespace fw::passes {

void add_checks(graph::Graph& graph, Journal& /*journal*/) {
  std::unordered_set<sym::Condition> checked = {sym::Condition(true)};
  Rewriter out(graph);
  out.run([&](graph::Value /*original*/, const graph::Node& node) {
    if (node.op == graph::Op::Check) checked.insert(node.attributes.condition);
    const sym::Condition needed = obligation(out.graph(), node);
    if (checked.insert(needed).second) {
      out.check(needed, "its shape was worked out for other sizes", Failure::Assumption);
    }
    return std::nullopt;
  });
}

}  // namespace fw::passes
