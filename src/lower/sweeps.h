// The passes over a row that a group of reductions needs: one for each round of reductions that
// depend on the round before, and a last one that stores the row's elements.
#pragma once

#include <functional>
#include <vector>

#include "lower/job.h"

namespace fw::lower {

struct Reduction {
  ScalarId result = 0;
  ScalarId operand = 0;
  graph::Op op = graph::Op::Sum;
  DType dtype = DType::F32;
  fusion::BufferId partials = 0;  // if rows are cut into parts

  // Partial results are numbered straight through, and each has the lanes of `total`.
  void store_partial(Emitter& kb, Expr number, kernel::Value total) const;
};

struct Sweep {
  // Takes a term for each reduction.
  using Add = std::function<void(const kernel::Values&)>;

  std::vector<Reduction> reductions;
  std::vector<const Store*> stores;

  [[nodiscard]] std::vector<ScalarId> roots() const;
  // Each reduction's term at a point. If the lanes run along the row, idle ones give the identity.
  kernel::Values terms(Emitter& kb, Point& point, bool is_along_row) const;
  // Runs `loops`, and returns the totals of all that it adds.
  kernel::Values accumulate(Emitter& kb, int width, const std::function<void(Add)>& loops) const;
  // Combines the lanes of each total, for lanes that ran along the row.
  [[nodiscard]] kernel::Values fold(kernel::Values totals) const;
  // Loads partial result `number` of each reduction.
  kernel::Values load_partials(Emitter& kb, Expr number, int width) const;
};

struct Sweeps {
  explicit Sweeps(Job& job);

  [[nodiscard]] std::vector<ScalarId> roots() const;
  // Gives each reduction a workspace of this many partial results.
  void add_partials(Job& job, Expr count);

  std::vector<Sweep> all;
  std::vector<const Store*> row_stores;  // of one element for each row
};

}  // namespace fw::lower
