#include "lower/cuda/schedule.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "lower/cuda/job.h"
#include "lower/repeats.h"

namespace fw::lower::cuda {
namespace {

void require_kernels(const graph::Graph& graph, const fusion::Group& group) {
  for (const graph::Value value : group.computed) {
    const graph::Node& node = graph[value];
    if (!has_kernel(node.op) || (group.kind == fusion::Group::Kind::Check && value == group.anchor))
      throw Unsupported(fmt::format("{}: {}{}", node.op, kNoKernel, at_line(node.location)));
  }
}

// The runtime aligns an input by copying it, which would lose what is written to it.
void mark_unaligned(const graph::Graph& graph, const fusion::Plan& plan, fusion::Group& group) {
  for_each_window(group, [&](fusion::Window& window) {
    const fusion::Buffer& buffer = plan.buffers[window.buffer];
    window.is_unaligned = buffer.kind == fusion::Buffer::Kind::Input &&
                          std::ranges::count(graph.writes, buffer.value, &graph::Write::input) > 0;
  });
}

void schedule_group(Job& job) {
  using enum fusion::Group::Kind;
  switch (job.group.kind) {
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
}

}  // namespace

bool has_kernel(graph::Op op) {
  using enum graph::Op;
  if (op == Hadamard || op == PackedMatmul || op == PagedAttention) return false;
  const graph::OpKind kind = graph::kind(op);
  return kind == graph::OpKind::Irregular ? op == graph::Op::Scatter
                                          : kind != graph::OpKind::Convolution;
}

Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan,
                  const target::Target& target) {
  fusion::Plan marked = plan;
  for (fusion::Step& step : marked.steps) {
    if (auto* group = std::get_if<fusion::Group>(&step)) {
      require_kernels(graph, *group);
      mark_unaligned(graph, plan, *group);
    }
  }
  return schedule_without_repeats(graph, marked, {}, [&](const auto& nodes, const auto& groups) {
    return schedule_groups(groups, [&](const fusion::Group& group, Workspaces& workspaces) {
      Job job(nodes, group, target, workspaces);
      schedule_group(job);
      return job.finish();
    });
  });
}

}  // namespace fw::lower::cuda
