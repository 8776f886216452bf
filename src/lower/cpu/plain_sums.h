// A few of a matmul's results by plain multiply-adds, for where narrower arithmetic has failed.
#pragma once

#include "lower/cpu/contraction.h"

namespace fw::lower::cpu {

// Stores at `sums` the results of the point's line, for the lanes from `first` on along the axis of
// the other operand's lines.
void plain_sums(Emitter& kb, const Contraction& matmul, const Point& line, Expr axis, Expr first,
                const Lanes& lanes, const Pointer& sums);

}  // namespace fw::lower::cpu
