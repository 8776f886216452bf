// A GEMM on operands in block fixed point (graph/fixed_point.h). The microkernel multiplies one
// group of their codes at a time, and its integer sums are scaled into float32 sums.
//
// Rounding to codes errs in proportion to the operands' norms, whereas a float errs in proportion
// to each element. So the results are checked: where most of a row's 16 neighbours are small beside
// that error, or one is not finite, they are computed again from the floats. No row depends on
// another.
#pragma once

#include <optional>

#include "lower/cpu/contraction.h"
#include "lower/cpu/microkernel.h"

namespace fw::lower::cpu {

class FixedPoint {
 public:
  // Null unless the job's matmul has such operands. The `exact` one's left operand is its small
  // one.
  static std::optional<FixedPoint> of(Job& job, const Contraction& exact);

  [[nodiscard]] sym::Condition is_used() const { return is_used_; }
  [[nodiscard]] const Contraction& codes() const { return codes_; }
  [[nodiscard]] int64_t group_length() const { return group_length_; }

  // Turns the microkernel's sums for one group into floats.
  Product::Scaler scaler(Emitter& kb, const Point& point, const Span& rows, const Span& columns,
                         Expr group) const;

  // For each row, its part in the size that results must reach. See `repair`.
  Pointer row_bars(Emitter& kb, const Point& point, const Span& rows) const;
  // Any later rows have no form, so `repair` computes all their results anyway.
  static Expr useful_rows(Emitter& kb, const Span& rows, const Pointer& row_bars);
  void repair(Emitter& kb, const Point& point, const Span& rows, const Span& columns,
              const Pointer& row_bars, const Block& sums) const;

 private:
  FixedPoint() = default;

  Value column_steps(Emitter& kb, const Point& point, const Span& columns, Expr first, int width,
                     Expr group) const;

  Contraction exact_;
  Contraction codes_;
  sym::Condition is_used_;
  Axis groups_;
  int64_t group_length_ = 0;
  ScalarId row_step_ = 0;
  ScalarId column_step_ = 0;
  double least_result_ = 0;  // for operands whose steps are 1
};

}  // namespace fw::lower::cpu
