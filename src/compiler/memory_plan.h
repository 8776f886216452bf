// When each buffer lives, and where.
#pragma once

#include <set>
#include <vector>

#include "compiler/formulas.h"
#include "program/program.h"
#include "sym/expr.h"

namespace fw::compiler {

struct BufferFacts {
  sym::Expr bytes;
  bool is_late = false;     // its size is known only once some step has bound a symbol
  bool from_call = false;   // a call makes it, so nobody allocates it
  bool is_donated = false;  // an input that is released after its last use
};

// A step, with the buffers that it uses.
struct Work {
  program::Step step;
  std::set<program::BufferId> reads;  // a buffer that is updated in place is in both
  std::set<program::BufferId> writes;
  bool changes_an_input = false;  // which may overlap any other
};

// Fills in the program's steps from `work`, adding those that manage memory and the dependencies of
// all, and places its Arena buffers. `facts` go with the program's buffers.
void plan_memory(program::Program& program, const std::vector<BufferFacts>& facts,
                 std::vector<Work> work, Formulas& formulas);

}  // namespace fw::compiler
