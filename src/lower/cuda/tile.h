// Pieces of matrices in shared memory, and how a block's threads move them in and out.
#pragma once

#include "lower/cuda/job.h"

namespace fw::lower::cuda {

// An operand of a product. Its *lines* become the rows or the columns of the result.
struct Factor {
  Factor(const Scalars& scalars, ScalarId source, const Axis& line_axis, const Axis& depth_axis);

  ScalarId element;
  Axis lines;
  Axis depth;
  bool runs_along_depth;  // in memory
};

// `lines` x `steps` elements. Each run is padded by 16 bytes, so that neighbouring runs start in
// different banks.
struct Tile {
  DType dtype = DType::F32;
  int lines = 0;
  int steps = 0;
  bool runs_along_depth = true;
  Pointer data;

  [[nodiscard]] int pitch() const;
  [[nodiscard]] int bytes() const;
  // The same tile, that many bytes into the scratch memory at `start`.
  [[nodiscard]] Tile placed(Emitter& kb, const Pointer& start, Expr offset = 0) const;
  [[nodiscard]] Pointer at(Expr line, Expr step) const;
};

// For a tile of the factor, in the order of its memory.
Tile tile_for(const Factor& factor, DType dtype, int lines, int steps);

// Computes the factor's elements from this corner on, with zeros beyond its edges. Plain loads are
// copied in the background, so the tile is ready only after `await_copies` and a barrier.
void fill(Emitter& kb, Expr thread, const Tile& tile, const Factor& factor, const Point& batch,
          Expr first_line, Expr first_step);

// Runs the epilogue on the anchor's results from this corner on. The tile has a line for each row.
void run_epilogue(Emitter& kb, Expr thread, const Tile& tile, Job& job, const Point& batch,
                  Expr first_row, Expr first_column);

}  // namespace fw::lower::cuda
