// Bounds on the keys of some ranks, found without sorting. They let a sort leave out most of a
// sequence: all but a top k or a median's neighbours, or all but one thread's share.
#pragma once

#include <functional>

#include "lower/loops.h"

namespace fw::lower::cpu {

// The signed keys of a sequence, at a position that may depend on the lane.
struct Keys {
  Expr count;
  DType dtype = DType::I32;
  std::function<Value(Expr, const Lanes&)> at;
};

// A key that at least `count` keys do not exceed: the highest of the minima of as many groups.
// About count * ln(count) keys are below it. The sequence must fill each group.
Value bound_of_lowest(Emitter& kb, const Keys& keys, Expr count);

// Keys from all over a sequence, whose quantiles estimate its own, as in Floyd and Rivest's
// selection. A short sequence is taken whole.
class Sample {
 public:
  Sample(Emitter& kb, const Keys& keys);

  struct Range {
    Value low;
    Value high;
  };
  // Brackets the sample's key at the same quantile as this rank of the sequence, plus `deviations`
  // standard deviations. Outside the sample, it gives the dtype's limits.
  [[nodiscard]] Range near(Expr rank, int deviations) const;

 private:
  Emitter& kb_;
  Expr population_;
  Expr size_;
  Pointer keys_;
  Range extremes_;
};

}  // namespace fw::lower::cpu
