// A fusion plan to CPU kernels: how each group's axes become tasks, loops and vectors.
//
// Tasks are cut from the sizes alone, never from the number of threads, and each result is
// computed by one task. That is why every run gives the same bits.
#pragma once

#include <vector>

#include "fusion/plan.h"
#include "lower/emitter.h"
#include "target/target.h"

namespace fw::lower::cpu {

// A buffer that passes data between launches.
struct Workspace {
  DType dtype = DType::U8;
  Expr elements;
};

// Kernels name the plan's buffers by their ids, and the workspaces by the ids that follow.
struct Schedule {
  std::vector<std::vector<Launch>> launches;  // for each step of the plan, one after another
  std::vector<Workspace> workspaces;
};

Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan, const target::Target& target,
                  bool may_shrink_sums);

// As many float32 multiply-adds as the target can issue, in tasks of `flop_per_task` each.
struct PeakKernel {
  kernel::Kernel kernel;
  int64_t flop_per_task = 0;
};
PeakKernel peak_kernel(const target::Target& target);

}  // namespace fw::lower::cpu
