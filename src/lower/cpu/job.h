// One group on its way to a Schedule, and the schedules that can take it there.
#pragma once

#include <functional>

#include "lower/cpu/schedule.h"

namespace fw::lower::cpu {

struct Job {
  const graph::Graph& graph;
  const fusion::Group& group;
  const target::Target& target;
  Scalars scalars;
  fusion::BufferId first_workspace = 0;
  Schedule schedule;

  fusion::BufferId add_workspace(DType dtype, Expr elements);
  void add_launch(const std::function<void(Emitter&)>& emit);
};

void schedule_map(Job& job);
void schedule_rows(Job& job);
void schedule_matmul(Job& job);
void schedule_attention(Job& job);

}  // namespace fw::lower::cpu
