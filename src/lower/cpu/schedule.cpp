#include "lower/cpu/schedule.h"

#include <algorithm>

#include "lower/cpu/job.h"

namespace fw::lower::cpu {

Schedule schedule(const graph::Graph& graph, const fusion::Group& group,
                  const target::Target& target, fusion::BufferId first_workspace) {
  const auto is_empty = [](const fusion::Axis& axis) { return axis.extent == 0 && !axis.reduced; };
  if (std::ranges::any_of(group.axes, is_empty)) return {};

  Job job(graph, group, target, first_workspace);
  switch (group.kind) {
    case fusion::Group::Kind::Map: schedule_map(job); break;
    case fusion::Group::Kind::Rows: schedule_rows(job); break;
    case fusion::Group::Kind::Matmul: schedule_matmul(job); break;
    case fusion::Group::Kind::Attention: schedule_attention(job); break;
    case fusion::Group::Kind::Scatter: schedule_scatter(job); break;
    case fusion::Group::Kind::Repeat: schedule_repeat(job); break;
    case fusion::Group::Kind::Sort: schedule_sort(job); break;
  }
  return job.finish();
}

}  // namespace fw::lower::cpu
