#include "lower/cpu/schedule.h"

#include "graph/convolution.h"
#include "lower/cpu/job.h"

namespace fw::lower::cpu {

Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan, const target::Target& target,
                  bool may_shrink_sums) {
  return schedule_groups(plan, [&](const fusion::Group& group, Workspaces& workspaces) {
    Job job(graph, group, target, workspaces);
    job.may_shrink_sums = may_shrink_sums;
    switch (group.kind) {
      case fusion::Group::Kind::Map: schedule_map(job); break;
      case fusion::Group::Kind::Rows: schedule_rows(job); break;
      case fusion::Group::Kind::Matmul: schedule_matmul(job); break;
      case fusion::Group::Kind::Attention: schedule_attention(job); break;
      case fusion::Group::Kind::AttentionGradient: schedule_attention_gradient(job); break;
      case fusion::Group::Kind::Convolution:
        if (graph[*group.anchor].op == graph::Op::Winograd) {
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
    return job.finish();
  });
}

}  // namespace fw::lower::cpu
