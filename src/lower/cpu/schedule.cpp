#include "lower/cpu/schedule.h"

#include <algorithm>
#include <utility>

#include "lower/cpu/job.h"

namespace fw::lower::cpu {

fusion::BufferId Job::add_workspace(DType dtype, Expr elements) {
  schedule.workspaces.push_back({dtype, elements});
  return first_workspace + schedule.workspaces.size() - 1;
}

void Job::add_launch(const std::function<void(Emitter&)>& emit) {
  Emitter kb(scalars, {target.instructions.float16_conversion, target.instructions.rounding});
  emit(kb);
  Launch launch = kb.finish_launch();
  if (launch.kernel.tasks != 0) schedule.launches.push_back(std::move(launch));
}

Schedule schedule(const graph::Graph& graph, const fusion::Group& group,
                  const target::Target& target, fusion::BufferId first_workspace) {
  const auto is_empty = [](const fusion::Axis& axis) { return axis.extent == 0 && !axis.reduced; };
  if (std::ranges::any_of(group.axes, is_empty)) return {};

  Job job{graph, group, target, Scalars(graph, group), first_workspace};
  switch (group.kind) {
    case fusion::Group::Kind::Map: schedule_map(job); break;
    case fusion::Group::Kind::Rows: schedule_rows(job); break;
    case fusion::Group::Kind::Matmul: schedule_matmul(job); break;
    case fusion::Group::Kind::Attention: schedule_attention(job); break;
  }
  return std::move(job.schedule);
}

}  // namespace fw::lower::cpu
