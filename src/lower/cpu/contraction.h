// A matmul as its schedules see it: a large operand that is streamed through once, and a small one
// that is reused against it. Which of the two is on the left makes no difference to them.
//
// The *depth* is the contracted axis, K. An operand's *lines* are its rows or columns along M or N.
#pragma once

#include <optional>
#include <vector>

#include "lower/cpu/job.h"
#include "lower/cpu/packed_weight.h"
#include "lower/loops.h"

namespace fw::lower::cpu {

struct Side {
  ScalarId element = 0;
  Axis axis;  // of its lines, which it shares with the result
};

struct Contraction {
  std::vector<Axis> batch;
  Axis depth;
  Side large;
  Side small;
  bool small_is_left = true;
  ScalarId anchor = 0;
  DType dtype = DType::F32;  // of the sums
  int bits = 0;              // that products must keep, if not all
  int width = 1;             // lanes of that dtype
};

// Whether the large operand's memory suits vectors across its lines, rather than along the depth.
bool large_is_k_by_n(const Job& job, const Contraction& matmul);

// For a small operand of `most_rows` lines or fewer, where the time goes into reading the large
// one.
inline constexpr int64_t kMostGemvRows = 4;
// If that one is [K, N], `steps_per_block` gives it the bits of a GEMM with such blocks.
void schedule_gemv(Job& job, Contraction matmul, int most_rows,
                   std::optional<Expr> steps_per_block = {});

// `lines` is the small operand's extent, not hidden behind a kernel argument.
void schedule_gemm(Job& job, const Contraction& matmul, Expr lines);
// For an operand that is not packed, if a row must get the same bits at any number of rows. It
// is fastest for a [K, N] weight.
void schedule_invariant_gemm(Job& job, const Contraction& matmul, Expr rows);
void schedule_packed_gemm(Job& job, const Contraction& matmul, const PackedWeight& weight,
                          Expr rows);

// For a matmul that has operands in block fixed point too. Its left operand is the small one.
sym::Condition uses_fixed_point(const Job& job);
void schedule_fixed_point_gemm(Job& job, const Contraction& exact, Expr rows);

// Whether the target has a matrix unit, and the dtypes and sizes repay it.
bool suits_amx(const Job& job, const Contraction& matmul, Expr rows);
void schedule_amx(Job& job, const Contraction& matmul);

}  // namespace fw::lower::cpu
