#include "lower/cpu/schedule.h"

#include <algorithm>
#include <iterator>

#include "graph/convolution.h"
#include "lower/cpu/job.h"
#include "lower/loops.h"
#include "lower/repeats.h"

namespace fw::lower::cpu {
namespace {

void schedule_group(Job& job) {
  const graph::Graph& graph = job.graph;
  const fusion::Group& group = job.group;
  const auto is_anchor = [&](graph::Op op) { return graph[group.anchor.value()].op == op; };
  switch (group.kind) {
    case fusion::Group::Kind::Map: schedule_map(job); break;
    case fusion::Group::Kind::Rows: schedule_rows(job); break;
    case fusion::Group::Kind::Matmul:
      is_anchor(graph::Op::Matmul) ? schedule_matmul(job) : schedule_packed_matmul(job);
      break;
    case fusion::Group::Kind::Attention:
      is_anchor(graph::Op::Attention) ? schedule_attention(job) : schedule_paged_attention(job);
      break;
    case fusion::Group::Kind::AttentionGradient: schedule_attention_gradient(job); break;
    case fusion::Group::Kind::Convolution:
      if (is_anchor(graph::Op::Winograd)) {
        schedule_winograd(job);
      } else if (const graph::Node& node = graph[*group.anchor];
                 is_depthwise(graph[node.operands[1]].type.shape, slidings_of(node.attributes))) {
        schedule_depthwise(job);
      } else {
        schedule_convolution(job);
      }
      break;
    case fusion::Group::Kind::Scan: schedule_scan(job); break;
    case fusion::Group::Kind::Scatter: schedule_scatter(job); break;
    case fusion::Group::Kind::Repeat: schedule_repeat(job); break;
    case fusion::Group::Kind::Sort: schedule_sort(job); break;
    case fusion::Group::Kind::Check: schedule_check(job); break;
  }
}

// Those of the likely sizes that the group's loops or loads depend on.
sym::Map<Expr> guesses_for(const fusion::Group& group, const sym::Map<Expr>& likely) {
  if (group.kind != fusion::Group::Kind::Map && group.kind != fusion::Group::Kind::Rows) return {};
  std::vector<Expr> sizes = extents_of(group.axes);
  for (const auto& [value, window] : group.loads)
    sizes.insert(sizes.end(), window.strides.begin(), window.strides.end());
  sym::Map<Expr> guesses;
  for (const Expr size : sizes) {
    if (const auto found = likely.find(size); found != likely.end()) guesses.insert(*found);
  }
  // The schedules take an axis of extent 1 to have no index, which holds only if fusion knew it.
  const auto collapses = [&](const Axis& axis) {
    return axis.extent != 1 && sym::proves_le(sym::substitute(axis.extent, guesses), 1);
  };
  return std::ranges::any_of(group.axes, collapses) ? sym::Map<Expr>() : guesses;
}

Schedule schedule_each(const graph::Graph& graph, const fusion::Plan& plan,
                       const target::Target& target, Numerics numerics,
                       const sym::Map<Expr>& likely) {
  return schedule_groups(plan, [&](const fusion::Group& group, Workspaces& workspaces) {
    std::vector<Launch> launches;
    const auto add_version = [&](const fusion::Group& version, sym::Condition condition,
                                 const sym::Map<Expr>& known) {
      Job job(graph, version, target, workspaces);
      job.numerics = numerics;
      job.scalars.specialize(known);
      job.only_if(condition, [&] { schedule_group(job); });
      std::ranges::move(job.finish(), std::back_inserter(launches));
    };
    const sym::Map<Expr> guesses = guesses_for(group, likely);
    sym::Condition are_right(!guesses.empty());
    for (const auto& [symbol, value] : guesses) are_right = are_right & equal(symbol, value);
    if (!guesses.empty()) {
      fusion::Group guessed = group;
      for (Axis& axis : guessed.axes) axis.extent = sym::substitute(axis.extent, guesses);
      add_version(guessed, are_right, guesses);
    }
    add_version(group, !are_right, {});
    return launches;
  });
}

}  // namespace

Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan, const target::Target& target,
                  Numerics numerics, const sym::Map<Expr>& likely) {
  return schedule_without_repeats(graph, plan, likely, [&](const auto& nodes, const auto& groups) {
    return schedule_each(nodes, groups, target, numerics, likely);
  });
}

}  // namespace fw::lower::cpu
