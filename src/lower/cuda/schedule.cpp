#include "lower/cuda/schedule.h"

#include "base/error.h"
#include "base/format.h"
#include "lower/cuda/job.h"

namespace fw::lower::cuda {

bool has_kernel(graph::Op op) {
  using enum graph::Op;
  if (op == Hadamard || op == PackedMatmul || op == PagedAttention) return false;
  const graph::OpKind kind = graph::kind(op);
  return kind == graph::OpKind::Irregular ? op == graph::Op::Scatter
                                          : kind != graph::OpKind::Convolution;
}

Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan,
                  const target::Target& target) {
  return schedule_groups(plan, [&](const fusion::Group& group, Workspaces& workspaces) {
    using enum fusion::Group::Kind;
    for (const graph::Value value : group.computed) {
      const graph::Node& node = graph[value];
      if (!has_kernel(node.op) || (group.kind == Check && value == group.anchor))
        throw Unsupported(fmt::format("{}: {}{}", node.op, kNoKernel, at_line(node.location)));
    }
    Job job(graph, group, target, workspaces);
    switch (group.kind) {
      case Map: schedule_map(job); break;
      case Rows: schedule_rows(job); break;
      case Matmul: schedule_matmul(job); break;
      case Attention: schedule_attention(job); break;
      case Scatter: schedule_scatter(job); break;
      case AttentionGradient:
      case Convolution:
      case Scan:
      case Repeat:
      case Check:
      case Sort: break;
    }
    return job.finish();
  });
}

}  // namespace fw::lower::cuda
