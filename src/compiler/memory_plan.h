// When each buffer lives, and where.
#pragma once

#include <vector>

#include "compiler/formulas.h"
#include "program/program.h"
#include "sym/expr.h"

namespace fw::compiler {

struct BufferFacts {
  sym::Expr bytes;
  bool from_call = false;  // a host call makes it, so nobody allocates it
};

// A launch or a host call, with the buffers that it writes; it reads its others.
struct Work {
  program::Step step;
  std::vector<program::BufferId> writes;
};

// Fills in the program's steps from `work`, adding allocations, releases and dependencies, and
// places its Arena buffers. `facts` go with the program's buffers.
void plan_memory(program::Program& program, const std::vector<BufferFacts>& facts,
                 std::vector<Work> work, Formulas& formulas);

}  // namespace fw::compiler
