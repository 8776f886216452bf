// Two-dimensional blocks on their way into and out of a contraction. Prologues run as a block is
// staged and epilogues as it is finished, so the tile in between never sees either.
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
void stage(Emitter& kb, const Operand& source, const Point& point, const Span& rows,
           const Span& columns, const Block& block, int width);

// Runs the group's stores, given a block of its anchor's values. Transposes likewise.
void finish(Emitter& kb, ScalarId anchor, const Point& point, const Span& rows, const Span& columns,
            const Block& block, int width);

// Fills the first `rows` rows of the block with zeros.
void clear(Emitter& kb, const Block& block, Expr rows, int width);

}  // namespace fw::lower::cpu
