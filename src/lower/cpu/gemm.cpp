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
#include <algorithm>
#include <optional>
#include <utility>

#include "base/format.h"
#include "graph/fixed_point.h"
#include "lower/cpu/fixed_point.h"
#include "lower/cpu/gemm_blocking.h"
#include "lower/cpu/microkernel.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/subnormals.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kStepsPerPackingTask = 256;
constexpr int64_t kPackedTile = 64;
// A single row is multiplied by this many packed panels at a time, each a stream from memory.
constexpr int kStreams = 4;

class Gemm {
 public:
  Gemm(Job& job, Contraction matmul, const Blocking& blocking,
       const FixedPoint* fixed_point = nullptr)
      : job_(job),
        fixed_point_(fixed_point),
        matmul_(std::move(matmul)),
        b_(blocking),
        large_(job.scalars, {matmul_.large.element}),
        epilogue_(job.scalars, {}, job.scalars.stores()),
        width_(matmul_.width),
        rows_(Span::whole(b_.rows.axis)),
        columns_(Span::whole(b_.columns.axis)),
        depth_(Span::whole(b_.depth)) {}

  void schedule() {
    // Panels that only one task would read are packed by that task.
    if (!b_.large_makes_panels && !sym::proves_le(rows_.count, b_.rows_per_task)) pack_ahead();
    if (b_.packs_rows_ahead) pack_rows_ahead();
    job_.add_launch([&](Emitter& kb) { emit_product(kb); },
                    arithmetic_name(b_.vnni, matmul_.dtype));
  }

 private:
  // What one task covers.
  struct Part {
    Task task;
    Span rows;
    Span columns;
    Expr panels;
  };

  [[nodiscard]] size_t small_position() const {
    if (fixed_point_ != nullptr) return graph::kLeftCodes;
    return matmul_.small_is_left ? 0 : 1;
  }
  [[nodiscard]] int steps_per_word() const { return b_.vnni ? b_.vnni->steps() : 1; }
  [[nodiscard]] Operand rows_operand() const {
    return {b_.rows.element, b_.vnni, /*is_broadcast=*/true};
  }
  [[nodiscard]] Expr panels() const { return columns_.pieces(b_.panel_width); }
  [[nodiscard]] Expr panel_elements() const {
    return sym::round_up(depth_.count, width_) * b_.panel_width;
  }
  [[nodiscard]] Expr blocks() const { return sym::max(depth_.pieces(b_.steps_per_block), 1); }

  Block packed_block(Emitter& kb, Expr batch, Expr panel, Expr step) const {
    const Expr start = (batch * panels() + panel) * panel_elements() + step * b_.panel_width;
    return {kb.buffer(packed_.value(), matmul_.dtype) + start, b_.panel_width};
  }

  void pack_ahead() {
    const Expr batches = sym::product(extents_of(matmul_.batch));
    packed_ = job_.pack_operand(small_position(),
                                fmt::format("panels {} {}", b_.panel_width, steps_per_word()),
                                matmul_.dtype, batches * panels() * panel_elements(),
                                [&](Emitter& kb, fusion::BufferId packed) {
                                  packed_ = packed;
                                  emit_packing(kb);
                                });
  }

  void emit_packing(Emitter& kb) const {
    const Task task =
        batched_task(kb, matmul_.batch, {panels(), depth_.pieces(kStepsPerPackingTask)});
    const Span steps = depth_.piece(task.place[1], kStepsPerPackingTask);
    pack(kb, {b_.columns.element, b_.vnni}, task.point, steps,
         columns_.piece(task.place[0], b_.panel_width),
         packed_block(kb, task.batch, task.place[0], steps.first), width_);
  }

  // An odd number of cache lines from row to row keeps a tile's rows in different sets.
  Block packed_rows(Emitter& kb, fusion::BufferId buffer, Expr batch, Expr row, Expr step) const {
    const Expr start = (batch * sym::round_up(rows_.count, width_) + row) * rows_pitch() + step;
    return {kb.buffer(buffer, matmul_.dtype) + start, rows_pitch()};
  }
  [[nodiscard]] Expr rows_pitch() const { return sym::round_up(depth_.count, 32) + 16; }

  void pack_rows_ahead() {
    const Expr rows = sym::product(extents_of(matmul_.batch)) * sym::round_up(rows_.count, width_);
    const auto emit = [&](Emitter& kb, fusion::BufferId buffer) {
      const Task task =
          batched_task(kb, matmul_.batch, {depth_.pieces(kPackedTile), rows_.pieces(kPackedTile)});
      const Span steps = depth_.piece(task.place[0], kPackedTile);
      const Span own = rows_.piece(task.place[1], kPackedTile);
      pack(kb, rows_operand(), task.point, own, steps,
           packed_rows(kb, buffer, task.batch, own.first, steps.first), width_);
    };
    packed_rows_ = job_.pack_operand(
        small_position(), fmt::format("rows {}", b_.vnni ? static_cast<int>(b_.vnni->dot) : -1),
        matmul_.dtype, rows * rows_pitch(), emit);
  }

  Broadcaster rows_block(Emitter& kb, const Task& task, const Span& rows, const Span& steps) const {
    if (!packed_rows_) {
      return broadcaster_for(kb, rows_operand(), task.point, rows, steps, b_.broadcasts_in_place,
                             width_);
    }
    const Block block = packed_rows(kb, *packed_rows_, task.batch, rows.first, steps.first);
    return [&kb, block](Expr row, Expr k) { return kb.load(block.at(row, k)); };
  }

  Block in_packed_weight(Emitter& kb, const Point& point, Expr step, Expr column) const {
    return b_.packed_weight->from(
        kb, point.with(depth_.axis, step * steps_per_word()).with(columns_.axis, column));
  }

  Block panel_block(Emitter& kb, const Task& task, const Span& columns, const Span& steps) const {
    if (packed_) return packed_block(kb, task.batch, columns.first / b_.panel_width, steps.first);
    if (b_.packed_weight) return in_packed_weight(kb, task.point, steps.first, columns.first);
    const Block block = scratch_block(kb, matmul_.dtype, steps.capacity, b_.panel_width, width_);
    pack(kb, {b_.columns.element, b_.vnni}, task.point, steps, columns, block, width_);
    return block;
  }

  // Consecutive tasks take neighbouring strips.
  Part own_part(Emitter& kb) const {
    const size_t row_axis = b_.large_makes_panels ? 0 : 1;
    std::vector<Expr> grid(2, columns_.pieces(b_.columns_per_task));
    grid[row_axis] = rows_.pieces(b_.rows_per_task);
    const Task task = batched_task(kb, matmul_.batch, grid);
    const Span columns = columns_.piece(task.place[1 - row_axis], b_.columns_per_task);
    return {task, rows_.piece(task.place[row_axis], b_.rows_per_task), columns,
            columns.pieces(b_.panel_width)};
  }

  void emit_product(Emitter& kb) const {
    const Part part = own_part(kb);
    const Point& point = part.task.point;
    const Block all_sums = scratch_block(kb, fixed_point_ != nullptr ? DType::F32 : matmul_.dtype,
                                         b_.columns_per_task / b_.panel_width * b_.rows_per_task,
                                         b_.panel_width, width_);
    const auto sums = [&](Expr panel) {
      return Block{all_sums.at(panel * b_.rows_per_task, 0), b_.panel_width};
    };
    if (blocks() != 1) clear(kb, all_sums, part.panels * b_.rows_per_task, width_);
    Pointer bars;
    Expr row_count = part.rows.count;
    if (fixed_point_ != nullptr) {
      bars = fixed_point_->row_bars(kb, point, part.rows);
      row_count = FixedPoint::useful_rows(kb, part.rows, bars);
    }

    kb.loop(blocks(), [&](Expr block) {
      Span steps = depth_.piece(block, b_.steps_per_block);
      // Every group is whole, so no loop needs a remainder for a short last one.
      if (fixed_point_ != nullptr) steps.count = b_.steps_per_block;
      const Broadcaster rows = rows_block(kb, part.task, part.rows, steps);
      kb.loop(part.panels, [&](Expr panel) {
        const Span columns = part.columns.piece(panel, b_.panel_width);
        Product product{rows, row_count, panel_block(kb, part.task, columns, steps), steps.count};
        product.vnni = b_.vnni;
        product.run = b_.run;
        if (fixed_point_ != nullptr)
          product.scale = fixed_point_->scaler(kb, point, part.rows, columns, block);
        product.packed_weight = b_.packed_weight;
        product.trims_last_tiles = b_.packed_weight.has_value();
        widen_panel(kb, product, steps.capacity, columns.pieces(width_), b_.tile, width_);
        if (packed_ || b_.large_makes_panels) add_prefetches(kb, product, part, block, panel);
        multiply_into(kb, sums(panel), blocks() != 1, product, columns.pieces(width_), b_.tile,
                      width_);
      });
    });
    kb.loop(part.panels, [&](Expr panel) {
      const Span columns = part.columns.piece(panel, b_.panel_width);
      if (fixed_point_ != nullptr)
        fixed_point_->repair(kb, point, part.rows, columns, bars, sums(panel));
      if (b_.vnni && b_.vnni->is_lifted) {
        unscale(kb, matmul_, kSubnormalLift * kSubnormalLift, point, part.rows, columns,
                sums(panel));
      }
      finish_panel(kb, point, part.rows, columns, sums(panel));
    });
  }

  // With a short depth the epilogue takes as long as the product, so it is told of a whole panel.
  void finish_panel(Emitter& kb, const Point& point, const Span& rows, const Span& columns,
                    const Block& sums) const {
    const auto finish = [&](Expr count) {
      run_epilogue(kb, matmul_.anchor, point, rows,
                   {columns.axis, columns.first, count, columns.capacity}, sums, width_);
    };
    if (columns_.count % b_.panel_width == 0) {
      finish(b_.panel_width);
    } else if (b_.packed_weight && b_.tile.rows > 1) {
      kb.when_less(b_.panel_width - 1, columns.count, [&] { finish(b_.panel_width); });
      kb.when_less(columns.count, b_.panel_width, [&] { finish(columns.count); });
    } else {
      finish(columns.count);
    }
  }

  // While a panel's tiles run, they fetch the strip's next block, the next packed panel and, in the
  // last block, what the epilogue will touch. The runtime hands a thread consecutive tasks, so
  // after the last block comes the next strip's first. Of a packed weight they fetch only the next
  // panel, which reads it in order: on Zen 3 that is 1.5 times as fast for a few rows.
  void add_prefetches(Emitter& kb, Product& product, const Part& part, Expr block,
                      Expr panel) const {
    const int64_t line = job_.target.cache_line_bytes;
    const Expr tiles = sym::ceil_div(part.rows.capacity, b_.tile.rows);
    const auto first_step = [this](Expr of_block, Expr step) {
      return of_block % blocks() * b_.steps_per_block + step;
    };
    const Expr next_panel = (panel + 1) % part.panels;
    const Expr its_block = block + (panel + 1) / part.panels;

    product.before_chunk = [=, this, &kb, &part](Expr tile, Expr step) {
      const Point& point = part.task.point;
      if (b_.packed_weight) {
        const Expr strip = part.columns.first + its_block / blocks() * part.columns.capacity;
        for (int j = 0; j < b_.panel_width; j += kPackedWidth) {
          const Expr column = strip + next_panel * b_.panel_width + j;
          prefetch(kb, in_packed_weight(kb, point, first_step(its_block, step), column).data,
                   kStepsPerChunk * kPackedWidth, {tile, tiles}, line);
        }
        return;
      }
      Span strip = b_.large_makes_panels ? part.columns : part.rows;
      strip.first = strip.first + (block + 1) / blocks() * strip.capacity;
      const Expr length = kStepsPerChunk * steps_per_word();
      const Span steps{depth_.axis, first_step(block + 1, step) * steps_per_word(), length, length};
      prefetch(kb, large_, point, steps, strip, {panel * tiles + tile, part.panels * tiles}, line);
      if (!packed_) return;
      const Expr next = part.columns.first / b_.panel_width + next_panel;
      prefetch(kb, packed_block(kb, part.task.batch, next, first_step(its_block, step)).data,
               kStepsPerChunk * b_.panel_width, {tile, tiles}, line);
    };
    product.before_tile = [=, this, &kb, &part](Expr tile) {
      kb.when_less(blocks() - 2, block, [&] {
        prefetch(kb, epilogue_, part.task.point, part.rows,
                 part.columns.piece(panel, b_.panel_width), {tile, tiles}, line);
      });
    };
  }

  Job& job_;
  const FixedPoint* fixed_point_;  // if the operands are its codes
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

// For panels of a packed weight.
target::Tile tile_for_panels(const Job& job, const Contraction& matmul, bool has_one_row) {
  const int width = matmul.width;
  if (has_one_row)
    return {1, std::min(kStreams * kPackedWidth / width, job.target.vector_registers / 2)};
  const target::Tile wide = job.target.wide_tile();
  const bool is_only_panel = sym::ceil_div(matmul.large.axis.extent, width) == wide.vectors;
  return is_only_panel || wide.vectors * width % kPackedWidth == 0 ? wide : job.target.tile();
}

}  // namespace

// The broad tile is a few percent faster, but only if the small operand's `lines` fill its panels.
void schedule_gemm(Job& job, const Contraction& matmul, Expr lines) {
  const Blocking narrow = choose_blocking(job, matmul, job.target.tile());
  const Blocking broad = choose_blocking(job, matmul, job.target.broad_tile());
  const sym::Condition is_broad =
      broad.panel_width == narrow.panel_width
          ? sym::Condition(false)
          : equal(sym::ceil_div(lines, matmul.width) % broad.tile.vectors, 0);
  job.only_if(is_broad, [&] { Gemm(job, matmul, broad).schedule(); });
  job.only_if(!is_broad, [&] { Gemm(job, matmul, narrow).schedule(); });
}

void schedule_packed_gemm(Job& job, const Contraction& matmul, const PackedWeight& weight,
                          bool has_one_row) {
  const target::Tile tile = tile_for_panels(job, matmul, has_one_row);
  Gemm(job, matmul, packed_weight_blocking(job, matmul, weight, tile)).schedule();
}

void schedule_fixed_point_gemm(Job& job, const FixedPoint& form, Expr rows) {
  const Contraction& codes = form.codes();
  const auto weight =
      find_packed_weight(job.scalars, codes.large.element, codes.depth, codes.large.axis);
  const sym::Condition has_one_row = weight ? equal(rows, 1) : sym::Condition(false);
  for (const bool is_one : {true, false}) {
    job.only_if(is_one ? has_one_row : !has_one_row, [&] {
      const target::Tile tile = tile_for_panels(job, codes, is_one);
      Gemm(job, codes, fixed_point_blocking(job, codes, form.group_length(), weight, tile), &form)
          .schedule();
    });
  }
}

}  // namespace fw::lower::cpu
