// A matmul as its schedules see it: a large operand that is streamed through once, and a small one
// that is reused against it. Which of the two is on the left makes no difference to them.
#pragma once

#include <vector>

#include "lower/cpu/job.h"
#include "lower/loops.h"

namespace fw::lower::cpu {

struct Side {
  ScalarId element = 0;
  Axis axis;  // the one that it shares with the result
};

struct Contraction {
  std::vector<Axis> batch;
  Axis depth;
  Side large;
  Side small;
  bool small_is_left = true;
  ScalarId anchor = 0;
  DType dtype = DType::F32;  // of the sums
  int width = 1;             // lanes of that dtype
};

// For a small side of at most `most_rows`, up to kFewRows, where the time goes into reading the
// large one.
inline constexpr int64_t kFewRows = 4;
void schedule_few_rows(Job& job, Contraction matmul, int most_rows);

// For a target with a matrix unit, if the types and sizes suit that.
bool suits_slabs(const Job& job, const Contraction& matmul, Expr rows);
void schedule_slabs(Job& job, const Contraction& matmul);

}  // namespace fw::lower::cpu
