#include "fusion/plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/format.h"
#include "fusion/checks.h"
#include "fusion/draft.h"
#include "fusion/placement.h"

namespace fw::fusion {
namespace {

// Only materializing settles which groups compute a gather.
void pair_look_ups(const graph::Graph& graph, Plan& plan) {
  bool follows_one = false;
  for (Step& step : plan.steps) {
    auto* group = std::get_if<Group>(&step);
    const bool looks_up = group != nullptr && !group->anchor &&
                          std::ranges::any_of(group->computed, [&](graph::Value value) {
                            return graph[value].op == graph::Op::Gather;
                          });
    if (std::exchange(follows_one, looks_up) && looks_up) group->is_sibling = true;
  }
}

// Where a failure could leave an input half updated, asks for checks, or if it has them already,
// gives up on updating that input in place. Returns whether the plan must be made again.
bool guard_updates(const graph::Graph& graph, const Plan& plan, Updating& updating) {
  const std::vector<Failing> failing = failing_steps(graph, plan);
  if (failing.empty()) return false;
  const Updating tried = updating;
  for (const auto& [input, value] : graph.writes) {
    if (!tried.in_place.contains(input)) continue;
    const std::set<graph::Value> untimely =
        untimely_failures(plan, failing, buffer_of_input(graph, plan, input), value);
    const bool checks_help = std::ranges::none_of(untimely, [&](graph::Value node) {
      return is_statement(graph[node].op) || tried.checked.contains(node);
    });
    if (checks_help) {
      updating.checked.insert(untimely.begin(), untimely.end());
    } else {
      updating.in_place.erase(input);
    }
  }
  return updating.in_place != tried.in_place || updating.checked != tried.checked;
}

}  // namespace

Axis make_axis(std::string_view name, sym::Expr extent) {
  return {extent == 1 ? 0 : sym::index(fmt::format(".{}", name), extent), extent};
}

Index Group::index() const {
  Index indices;
  for (const Axis& axis : axes) indices.push_back(axis.index);
  return indices;
}

std::string_view to_string(Group::Kind kind) {
  switch (kind) {
    case Group::Kind::Map: return "map";
    case Group::Kind::Rows: return "rows";
    case Group::Kind::Matmul: return "matmul";
    case Group::Kind::Attention: return "attention";
    case Group::Kind::Convolution: return "convolution";
    case Group::Kind::Scan: return "scan";
    case Group::Kind::Scatter: return "scatter";
    case Group::Kind::Repeat: return "repeat";
    case Group::Kind::Sort: return "sort";
    case Group::Kind::AttentionGradient: return "attention_gradient";
    case Group::Kind::Check: return "check";
  }
  throw InternalError("a group of no known kind");
}

Group group_over(Group::Kind kind, const graph::Shape& shape) {
  Group group{.kind = kind};
  for (const sym::Expr extent : shape) {
    group.axes.push_back(make_axis(fmt::format("axis{}", group.axes.size()), extent));
  }
  return group;
}

Draft::Draft(const graph::Graph& source)
    : graph(&source), homes(source.nodes.size()), stored(source.nodes.size()) {}

Window Draft::add_buffer(Buffer::Kind kind, graph::Value value, graph::Strides strides) {
  plan.buffers.push_back({kind, value, strides});
  return {plan.buffers.size() - 1, std::move(strides)};
}

void Draft::store_at_home(graph::Value value, const Window& destination) {
  const Home& home = homes[value].value();
  group(home.step).stores.push_back({home.element, destination});
  if (!stored[value]) stored[value] = {home.step + 1, destination};
}

// Only a finished plan shows whether an input can be updated in place, so each is tried.
Plan fuse(const graph::Graph& graph, Options options) {
  Updating updating;
  for (const graph::Write& write : graph.writes) {
    if (options.updates_in_place) updating.in_place.insert(write.input);
  }
  while (true) {
    Draft draft(graph);
    form_groups(draft, options, updating);
    materialize(draft);
    drop_idle_copies(graph, draft.plan);
    const auto fails = [&](graph::Value x) { return !may_update_in_place(graph, draft.plan, x); };
    if (std::erase_if(updating.in_place, fails) > 0) continue;
    if (options.checks_ahead && guard_updates(graph, draft.plan, updating)) continue;
    if (options.with_siblings) pair_look_ups(graph, draft.plan);
    return std::move(draft.plan);
  }
}

}  // namespace fw::fusion
