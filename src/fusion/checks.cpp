#include "fusion/checks.h"

#include <algorithm>
#include <cstddef>
#include <variant>

#include "fusion/placement.h"

namespace fw::fusion {

using graph::Op;
using graph::Value;

std::span<const Value> checked_operands(const graph::Graph& graph, const graph::Node& node) {
  const std::span operands(node.operands);
  if (node.op == Op::Gather) return operands.subspan(1);
  if (node.op == Op::Scatter) return operands.subspan(2);
  if ((node.op != Op::Div && node.op != Op::Rem) || !is_integer(node.type.dtype)) return {};

  Value divisor = operands[1];
  while (kind(graph[divisor].op) == graph::OpKind::View) divisor = graph[divisor].operands[0];
  const graph::Node& source = graph[divisor];
  const bool is_nonzero_constant =
      source.op == Op::Constant && source.type.elements() == 1 &&
      std::ranges::any_of(source.attributes.data, [](std::byte b) { return b != std::byte{}; });
  return is_nonzero_constant ? std::span<const Value>() : operands.subspan(1);
}

std::vector<Failing> failing_steps(const graph::Graph& graph, const Plan& plan) {
  std::vector<Failing> all;
  std::set<Value> checked;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    if (const auto* statement = std::get_if<Statement>(&plan.steps[step])) {
      all.push_back({step, statement->node});
      continue;
    }
    const auto& group = std::get<Group>(plan.steps[step]);
    for (const Value value : group.computed) {
      if (!checked.contains(value) && !checked_operands(graph, graph[value]).empty())
        all.push_back({step, value});
    }
    if (group.kind == Group::Kind::Check) checked.insert(group.anchor.value());
  }
  return all;
}

std::set<Value> untimely_failures(const Plan& plan, std::span<const Failing> failing,
                                  BufferId input, Value new_value) {
  const auto changes_it = [&](const Step& step) { return writes_to(step, input); };
  const size_t first = std::ranges::find_if(plan.steps, changes_it) - plan.steps.begin();
  size_t end = plan.steps.size();
  while (end > first && !changes_it(plan.steps[end - 1])) --end;

  std::set<Value> untimely;
  for (const auto [step, node] : failing) {
    if (step >= first && (step < end || node <= new_value)) untimely.insert(node);
  }
  return untimely;
}

}  // namespace fw::fusion
