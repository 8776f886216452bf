// GEMM on vector instructions: the loops around the microkernel, after Goto and van de Geijn.
// gemm_blocking.h chooses the operands' roles and the sizes. One task does this:
//
//   for each block of the depth:      the strip's block sits in L2; the next is being prefetched
//     for each panel:                 the panel's block sits in L1
//       for each tile of the rows:    the microkernel, whose sums sit in registers
//   for each panel: the epilogue
//
// Strassen's method is not used. One level of it ran 0.93 to 1.11 times as fast on Zen 3 at BERT's
// shapes, took 1.75 times the memory for weights, and let one row's errors reach another.
#pragma once

#include <functional>
#include <optional>

#include "lower/cpu/gemm_blocking.h"
#include "lower/cpu/microkernel.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {

// The parts of which a schedule makes that task.
class Gemm {
 public:
  // What one task covers.
  struct Part {
    Task task;
    Span rows;
    Span columns;
    Expr panels;
    Block sums;  // of one panel after another
  };

  // Adds the launches that pack the small operand, which has this position among the anchor's.
  Gemm(Job& job, Contraction matmul, const Blocking& blocking, size_t small_position);

  [[nodiscard]] std::string arithmetic() const { return arithmetic_name(b_.vnni, matmul_.dtype); }
  [[nodiscard]] Expr blocks() const { return sym::max(depth_.pieces(b_.steps_per_block), 1); }

  Part start_task(Emitter& kb, DType sums) const;
  // Adds one block of the depth to the sums. `adapt` may change each panel's product first.
  void multiply_block(Emitter& kb, const Part& part, Expr block,
                      const std::function<void(Product&, Expr panel)>& adapt = {}) const;
  // `complete` may change each panel's sums before its epilogue.
  void finish_task(Emitter& kb, const Part& part,
                   const std::function<void(const Span& columns, const Block&)>& complete) const;

 private:
  [[nodiscard]] int steps_per_word() const { return b_.vnni ? b_.vnni->steps() : 1; }
  [[nodiscard]] Operand rows_operand() const {
    return {b_.rows.element, b_.vnni, /*is_broadcast=*/true};
  }
  [[nodiscard]] Expr panels() const { return columns_.pieces(b_.panel_width); }
  [[nodiscard]] Expr panel_elements() const {
    return sym::round_up(depth_.count, width_) * b_.panel_width;
  }
  // An odd number of cache lines from row to row keeps a tile's rows in different sets.
  [[nodiscard]] Expr rows_pitch() const { return sym::round_up(depth_.count, 32) + 16; }
  [[nodiscard]] Block sums_of(const Part& part, Expr panel) const {
    return {part.sums.at(panel * b_.rows_per_task, 0), b_.panel_width};
  }

  void pack_ahead(size_t position);
  void pack_rows_ahead(size_t position);
  Block packed_block(Emitter& kb, Expr batch, Expr panel, Expr step) const;
  Block packed_rows(Emitter& kb, fusion::BufferId buffer, Expr batch, Expr row, Expr step) const;
  Broadcaster rows_block(Emitter& kb, const Task& task, const Span& rows, const Span& steps) const;
  Block in_packed_weight(Emitter& kb, const Point& point, Expr step, Expr column) const;
  Block panel_block(Emitter& kb, const Task& task, const Span& columns, const Span& steps) const;
  void finish_panel(Emitter& kb, const Point& point, const Span& rows, const Span& columns,
                    const Block& sums) const;
  void add_prefetches(Emitter& kb, Product& product, const Part& part, Expr block,
                      Expr panel) const;

  Job& job_;
  Contraction matmul_;
  Blocking b_;
  Traffic large_;
  Traffic epilogue_;
  int width_;
  Span rows_;
  Span columns_;
  Span depth_;
  std::optional<fusion::BufferId> packed_;
  std::optional<fusion::BufferId> packed_rows_;
};

// For many rows, if the large operand makes the panels.
target::Tile tile_for_panels(const Job& job, const Contraction& matmul);

// Has `schedule` add launches for each tile that suits some number of `rows`, under that condition.
void for_tiles_of_packed(Job& job, const Contraction& matmul, const PackedWeight& weight, Expr rows,
                         const std::function<void(target::Tile)>& schedule);

}  // namespace fw::lower::cpu
