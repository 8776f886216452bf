// A fusion plan and its kernels to a Program that lacks only its machine code and its regions.
// Those are numbered in the order of the graph's nodes.
#pragma once

#include <vector>

#include "fusion/plan.h"
#include "lower/schedule.h"
#include "program/program.h"

namespace fw::compiler {

// Each kernel's label is its step of the plan.
struct Assembly {
  program::Program program;
  std::vector<const kernel::Function*> functions;  // by CodeId, no two alike
  std::vector<bool> joined_sibling;                // for each step of the plan
};

struct Sharing {
  bool launches = true;  // among small kernels
  bool memory = true;    // among temporaries
};

// The schedule must outlive the result.
Assembly assemble(const graph::Graph& graph, const fusion::Plan& plan,
                  const lower::Schedule& schedule, Sharing sharing);

}  // namespace fw::compiler
