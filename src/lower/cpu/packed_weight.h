// A frozen weight that passes/pack_weights.h has packed into panels of 16 columns. The microkernel
// reads those directly.
#pragma once

#include <optional>

#include "lower/cpu/block.h"

namespace fw::lower::cpu {

using graph::kPackedWidth;

struct PackedWeight {
  Access access;  // of float32, of 16-bit floats, which the microkernel widens, or of integers
  Expr pitch;     // from one panel to the next, in lanes
  int steps = 1;  // in each lane: more than one in the VNNI layout

  // The rest of the panel, from the point on.
  [[nodiscard]] Block from(Emitter& kb, const Point& corner) const {
    const Pointer start = kb.locate(access, corner);
    return {steps == 1 ? start : Pointer{kb.address(start), DType::I32}, kPackedWidth};
  }
};

// Recognizes that layout in the element's address. The last panel is whole, however few columns it
// has.
std::optional<PackedWeight> find_packed_weight(const Scalars& scalars, ScalarId element,
                                               const Axis& depth, const Axis& columns);

}  // namespace fw::lower::cpu
