#include "lower/cpu/job.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace fw::lower::cpu {

Job::Job(const graph::Graph& source, const fusion::Group& work, const target::Target& cpu,
         Workspaces& shared)
    : graph(source), group(work), target(cpu), workspaces(shared), scalars(source, work) {}

Expr Job::argument(Expr size) {
  const Expr symbol = sym::size(fmt::format(".argument{}", arguments_.size()));
  arguments_.emplace(symbol, size);
  return symbol;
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

fusion::BufferId Job::add_workspace(DType dtype, Expr elements) {
  workspaces.all.push_back({dtype, substitute(elements, arguments_)});
  return workspaces.first + workspaces.all.size() - 1;
}

void Job::add_launch(const std::function<void(Emitter&)>& emit) {
  Emitter kb(scalars, {target.instructions.float16_conversion, target.instructions.rounding,
                       target.instructions.byte_lookup, target.instructions.matrices});
  emit(kb);
  Launch launch = kb.finish_launch();
  kernel::Kernel& kernel = launch.kernel;
  for (Expr& size : kernel.sizes) size = substitute(size, arguments_);
  kernel.tasks = substitute(kernel.tasks, arguments_);
  kernel.scratch_bytes = substitute(kernel.scratch_bytes, arguments_);
  if (kernel.tasks != 0) launches_.push_back(std::move(launch));
}

fusion::BufferId Job::pack_operand(size_t position, const std::string& layout, DType dtype,
                                   Expr elements,
                                   const std::function<void(Emitter&, fusion::BufferId)>& emit) {
  const std::tuple key(graph[group.anchor.value()].operands[position], position, layout);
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
  add();
  for (Launch& launch : std::span(launches_).subspan(first)) {
    launch.kernel.tasks = launch.kernel.tasks * indicator(condition);
  }
}

}  // namespace fw::lower::cpu
