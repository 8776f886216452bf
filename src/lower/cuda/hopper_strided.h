// Matrices in memory that the Tensor Memory Accelerator can copy boxes of.
#pragma once

#include <optional>
#include <vector>

#include "kernel/hopper.h"
#include "lower/cuda/job.h"

namespace fw::lower::cuda {

// A batch of matrices whose rows are consecutive. Strides count elements.
struct Strided {
  struct Level {
    Expr coordinate;  // in terms of the group's axes
    Expr extent;
    Expr stride;
  };

  // Null unless the access is one, with a row for each place of `rows`.
  static std::optional<Strided> of(const Job& job, const Access& access, const Axis& rows,
                                   const Axis& columns);

  // When TMA can take it.
  [[nodiscard]] sym::Condition is_aligned() const;
  [[nodiscard]] TensorMap map(Emitter& kb, int box_bytes, int box_rows, bool is_written) const;
  [[nodiscard]] kernel::Box box(int map, const Point& batch, Expr row, Expr column) const;

  Access start;
  std::vector<Level> levels;  // the columns, the rows, and then those of the batch
};

}  // namespace fw::lower::cuda
