// Packing a GEMM's operands into blocks, and running its epilogue on a block of sums. Prologues run
// during packing, so the microkernel in between never sees fused ops.
#pragma once

#include "lower/cpu/operand.h"

namespace fw::lower::cpu {

// Scratch or workspace memory that holds element (i, j) at `data + i * pitch + j`. Its room is
// rounded up to whole vectors both ways.
struct Block {
  Pointer data;
  Expr pitch;

  [[nodiscard]] Pointer at(Expr i, Expr j) const { return data + (i * pitch + j); }
};

Block scratch_block(Emitter& kb, DType dtype, Expr rows, Expr columns, int width);

// Fills the block with an operand's values. They are read along whichever axis suits their memory,
// and transposed in registers if that is the rows'.
void pack(Emitter& kb, const Operand& source, const Point& point, const Span& rows,
          const Span& columns, const Block& block, int width);

// Computes and stores the group's results from a block of its anchor's values. It transposes
// likewise.
void run_epilogue(Emitter& kb, ScalarId anchor, const Point& point, const Span& rows,
                  const Span& columns, const Block& block, int width);

// Fills the first `rows` rows of the block with zeros.
void clear(Emitter& kb, const Block& block, Expr rows, int width);

}  // namespace fw::lower::cpu
