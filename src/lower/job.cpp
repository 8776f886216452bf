#include "lower/job.h"

#include <algorithm>
#include <utility>

#include "base/cuda.h"
#include "base/format.h"
#include "base/interruption.h"

namespace fw::lower {

Job::Job(const graph::Graph& source, const fusion::Group& work, kernel::Features features,
         Workspaces& shared)
    : graph(source),
      group(work),
      workspaces(shared),
      scalars(source, work),
      features_(std::move(features)) {}

Expr Job::argument(Expr size) {
  const Expr symbol = sym::size(fmt::format(".argument{}", arguments_.size()));
  // Where alignment counts, the kernel still knows that the size is a whole number of vectors.
  int64_t unit = features_.starts_aligned ? cuda::kAlignment : 1;
  while (size % unit != 0) unit /= 2;
  arguments_.emplace(symbol, size / unit);
  return symbol * unit;
}

void Job::hide_outermost(std::vector<fusion::Axis>& axes) {
  if (axes.empty()) axes.push_back({sym::index(".outermost", 1), 1});
  axes.front().extent = argument(axes.front().extent);
  scalars.replace_strides(axes.front().index, [&](Expr stride) {
    // A stride that is not the same throughout the group is no argument.
    const bool fixed = std::ranges::none_of(sym::symbols(stride), sym::is_index);
    return fixed && sym::proves_le(0, stride) ? argument(stride) : stride;
  });
  scalars.replace_starts(
      [&](Expr start) { return sym::proves_lt(0, start) ? argument(start) : start; });
}

ScalarId Job::matrix_operand(size_t position, const fusion::Axis& row, const fusion::Axis& column) {
  fusion::Index index = group.index();
  index[index.size() - 2] = row.index;
  index.back() = column.index;
  return scalars.element(graph[group.anchor.value()].operands[position], index);
}

fusion::BufferId Job::add_workspace(DType dtype, Expr elements) {
  workspaces.all.push_back({dtype, substitute(elements, arguments_)});
  return workspaces.first + workspaces.all.size() - 1;
}

void Job::add_launch(const std::function<void(Emitter&)>& emit, std::string arithmetic) {
  Emitter kb(scalars, features_);
  emit(kb);
  Launch launch = kb.finish_launch();
  launch.arithmetic = std::move(arithmetic);
  kernel::Kernel& kernel = launch.kernel;
  for (Expr& size : kernel.sizes) size = substitute(size, arguments_);
  kernel.tasks = substitute(kernel.tasks, arguments_);
  kernel.scratch_bytes = substitute(kernel.scratch_bytes, arguments_);
  if (kernel.tasks != 0) launches_.push_back(std::move(launch));
}

fusion::BufferId Job::pack_operand(size_t position, const std::string& layout, DType dtype,
                                   Expr elements,
                                   const std::function<void(Emitter&, fusion::BufferId)>& emit) {
  const std::tuple key(graph[group.anchor.value()].operands[position], position,
                       layout + to_string(condition_));
  const auto [entry, is_new] = workspaces.packed.try_emplace(key);
  if (is_new) {
    const fusion::BufferId packed = entry->second = add_workspace(dtype, elements);
    add_launch([&](Emitter& kb) { emit(kb, packed); });
  }
  return entry->second;
}

void Job::only_if(sym::Condition condition, const std::function<void()>& add) {
  if (condition.is(false)) return;
  const size_t first = launches_.size();
  const sym::Condition outer = std::exchange(condition_, condition_ & condition);
  add();
  condition_ = outer;
  for (Launch& launch : std::span(launches_).subspan(first)) {
    launch.kernel.tasks = launch.kernel.tasks * indicator(condition);
  }
}

Schedule schedule_groups(
    const fusion::Plan& plan,
    const std::function<std::vector<Launch>(const fusion::Group&, Workspaces&)>& launches_of) {
  const auto is_empty = [](const fusion::Axis& axis) { return axis.extent == 0 && !axis.reduced; };
  Schedule result;
  Workspaces workspaces{.first = plan.buffers.size()};
  for (const fusion::Step& step : plan.steps) {
    allow_interruption();
    std::vector<Launch>& launches = result.launches.emplace_back();
    const auto* group = std::get_if<fusion::Group>(&step);
    if (group == nullptr) continue;
    if (!group->is_sibling) workspaces.packed.clear();
    if (std::ranges::none_of(group->axes, is_empty)) launches = launches_of(*group, workspaces);
  }
  result.workspaces = std::move(workspaces.all);
  return result;
}

}  // namespace fw::lower
