// Cuts the rows of a packed matmul into *segments*: the rows that one task multiplies together, by
// one matrix.
//
// With a stack of experts this is a grouped GEMM, and a launch first sorts the rows by their
// experts. So an expert is read once for all its rows, however few or many they are.
//
//   experts of the rows   2 0 2 2 0 2 2
//   order, in tiles of 4  1 4 . .   0 2 3 5   6 . . .
//   segments              expert 0: 2 rows from tile 0;  expert 2: 5 rows from tile 1
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "lower/cpu/block.h"
#include "lower/cpu/job.h"

namespace fw::lower::cpu {

struct Segment {
  Point point;  // at its expert
  Expr first_tile;
  Expr rows;
};

class Segments {
 public:
  // `experts` is the axis along which the weights are stacked, if they are.
  Segments(Job& job, Axis rows, int rows_per_tile, std::optional<Axis> experts);

  // These two are bounds, which follow from the sizes alone.
  [[nodiscard]] Expr tiles() const;
  [[nodiscard]] Expr capacity() const { return capacity_; }  // of a segment, in whole tiles' rows

  // Makes a task of each part of each segment. Consecutive tasks take neighbouring parts.
  void for_tasks(Emitter& kb, Expr parts,
                 const std::function<void(Segment, Expr part)>& body) const;
  // Where row `i` of the segment is among the matmul's.
  Expr row(Emitter& kb, const Segment& segment, Expr i) const;
  void run_epilogue(Emitter& kb, ScalarId anchor, const Segment& segment, const Span& columns,
                    const Block& sums, int width) const;

 private:
  enum Field : std::uint8_t { Expert, FirstTile, Rows, FieldCount };

  [[nodiscard]] Expr pieces(Expr length) const;
  [[nodiscard]] Expr most_segments() const { return pieces(capacity_); }
  Pointer count(Emitter& kb) const;
  Pointer entry(Emitter& kb, Expr segment, Field field) const;
  Pointer order(Emitter& kb, Expr place) const;
  void emit_sort(Emitter& kb, ScalarId expert_of_row) const;

  Axis rows_;
  int rows_per_tile_;
  std::optional<Axis> experts_;
  Expr capacity_;
  fusion::BufferId table_ = 0;  // the segments' count, their fields, and the order
};

}  // namespace fw::lower::cpu
