// A matmul's operands in block fixed point (graph/fixed_point.h), as its schedule sees them.
#pragma once

#include <functional>

#include "lower/cpu/contraction.h"

namespace fw::lower::cpu {

struct FixedPoint {
  FixedPoint(Job& job, const Contraction& matmul);

  Contraction exact;
  Contraction codes;
  Axis groups;
  int64_t group_length = 0;
  ScalarId row_step = 0;
  ScalarId column_step = 0;
  ScalarId least_spike = 0;
};

// What every task needs to know of each left row. A launch of its own works that out, once for all
// the matmuls that read the rows.
class RowSummaries {
 public:
  RowSummaries(Job& job, const FixedPoint& form);

  // The row's part in the size that results must reach to be trusted. It has the sign of the row's
  // lowest step, and is NaN if a group has no form.
  Value bar(Emitter& kb, Expr batch, Expr row) const;
  Expr spike_count(Emitter& kb, Expr batch, Expr row) const;
  // The body gets each spike's place along the depth, and its value.
  void for_spikes(Emitter& kb, Expr batch, Expr row,
                  const std::function<void(Expr, Value)>& body) const;

 private:
  [[nodiscard]] Expr most_spikes() const;
  Pointer summary(Emitter& kb, Expr batch, Expr row) const;
  void summarize(Emitter& kb, const Point& row, const Pointer& summary) const;
  void list_spikes(Emitter& kb, const Point& row, Expr group, const Pointer& summary,
                   kernel::Variable count) const;

  const FixedPoint& form_;
  fusion::BufferId summaries_ = 0;
};

}  // namespace fw::lower::cpu
