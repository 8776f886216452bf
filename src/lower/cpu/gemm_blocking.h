// How a GEMM is cut into tasks, cache blocks and register tiles, and which operand is packed.
//
// The large operand, usually a weight, is never copied as a whole: a cached copy could go stale,
// and a fresh one would cost as much as a short input's whole product. Instead a task streams one
// *strip* of it, a few dozen lines wide, against up to a few hundred lines of the small operand.
#pragma once

#include <optional>

#include "lower/cpu/contraction.h"
#include "lower/cpu/packed_weight.h"

namespace fw::lower::cpu {

// "Rows" are the lines of the operand that the microkernel broadcasts, and "columns" those of the
// operand that makes its panels.
struct Blocking {
  std::optional<VnniLayout> vnni;
  Axis depth;  // in 32-bit words, if there is a VNNI layout
  bool large_makes_panels = false;
  bool broadcasts_in_place = false;
  // A convolution's windows are consecutive in memory only for a *run* of the depth, such as one
  // line of a filter. Set if that is so, and chunks of the depth would straddle the runs.
  std::optional<int64_t> run;
  bool packs_rows_ahead =
      false;  // in a launch of its own, so that they can be broadcast from there
  std::optional<PackedWeight> packed_weight;  // if the large operand is panels already
  Side rows;
  Side columns;
  target::Tile tile;
  int panel_width = 0;
  Expr rows_per_task;
  Expr columns_per_task;
  Expr steps_per_block;
  bool has_whole_blocks = false;  // so that no loop needs a remainder for a short last one
};

// Picks a strategy from the operands' strides. `tile` is for panels that the small operand makes.
Blocking choose_blocking(const Job& job, const Contraction& matmul, target::Tile tile);

// For a weight that passes/pack_weights.h has packed. Nothing is copied, at any number of rows.
Blocking packed_weight_blocking(const Job& job, const Contraction& matmul,
                                const PackedWeight& weight, target::Tile tile);

// Each panel of the large operand is copied. The depth is cut at the same steps for any tile.
Blocking invariant_blocking(const Job& job, const Contraction& matmul, target::Tile tile);

// For codes whose groups of `length` steps each make one block of the depth.
Blocking fixed_point_blocking(const Job& job, const Contraction& codes, int64_t length,
                              const std::optional<PackedWeight>& weight, target::Tile tile);

}  // namespace fw::lower::cpu
