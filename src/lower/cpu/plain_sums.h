// A few of a matmul's results by plain multiply-adds, for where narrower arithmetic has failed.
#pragma once

#include <span>

#include "lower/cpu/contraction.h"

namespace fw::lower::cpu {

struct PlainLine {
  Point point;
  Pointer sums;
};

// Stores each line's results, for the lanes from `first` on along the axis of the other operand's
// lines. They do not depend on which lines come together.
void plain_sums(Emitter& kb, const Contraction& matmul, std::span<const PlainLine> lines, Expr axis,
                Expr first, const Lanes& lanes);

}  // namespace fw::lower::cpu
