// A fusion plan to CPU kernels: how each group's axes become tasks, loops and vectors.
//
// Tasks are cut from the sizes alone, never from the number of threads, and each result is
// computed by one task. That is why every run gives the same bits.
#pragma once

#include <cstdint>

#include "fusion/plan.h"
#include "lower/schedule.h"
#include "target/target.h"

namespace fw::lower::cpu {

// Where a matmul's row gets the same bits at any number of rows.
enum class BatchInvariance : std::uint8_t { None, WhereFree, Strict };

// What a schedule may do to the last bits of a result.
struct Numerics {
  bool may_shrink_sums = false;  // see gemv.cpp
  BatchInvariance batch_invariance = BatchInvariance::None;
};

// A map or a reduction over one of the `likely` sizes gets a second version, for that value.
Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan, const target::Target& target,
                  Numerics numerics, const sym::Map<Expr>& likely);

// As many float32 multiply-adds as the target can issue, in tasks of `flop_per_task` each.
struct PeakKernel {
  kernel::Kernel kernel;
  int64_t flop_per_task = 0;
};
PeakKernel peak_kernel(const target::Target& target);

}  // namespace fw::lower::cpu
