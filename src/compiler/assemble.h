// A fusion plan and its kernels to a Program that lacks only its machine code and its regions.
// Those are numbered in the order of the graph's nodes.
#pragma once

#include <vector>

#include "fusion/plan.h"
#include "lower/cpu/schedule.h"
#include "program/program.h"

namespace fw::compiler {

struct Assembly {
  program::Program program;
  std::vector<const kernel::Function*> functions;  // by CodeId, no two alike
};

// `schedules` go with the plan's steps, and must outlive the result.
Assembly assemble(const graph::Graph& graph, const fusion::Plan& plan,
                  const std::vector<lower::cpu::Schedule>& schedules);

}  // namespace fw::compiler
