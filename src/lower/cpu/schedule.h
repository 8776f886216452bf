// A fusion group to CPU kernels: how its axes become tasks, loops and vectors.
//
// Tasks are cut from the sizes alone, never from the number of threads, and each result is
// computed by one task. That is why every run gives the same bits.
#pragma once

#include <vector>

#include "fusion/plan.h"
#include "lower/emitter.h"
#include "target/target.h"

namespace fw::lower::cpu {

// A buffer that passes data between the launches of one group.
struct Workspace {
  DType dtype = DType::U8;
  Expr elements;
};

struct Schedule {
  std::vector<Launch> launches;  // one after another
  std::vector<Workspace> workspaces;
};

// Kernels name the plan's buffers by their ids, and their workspaces from `first_workspace` on.
Schedule schedule(const graph::Graph& graph, const fusion::Group& group,
                  const target::Target& target, fusion::BufferId first_workspace);

}  // namespace fw::lower::cpu
