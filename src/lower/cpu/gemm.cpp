#include "lower/cpu/gemm.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/subnormals.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kStepsPerPackingTask = 256;
constexpr int64_t kPackedTile = 64;
constexpr int64_t kMostVectorsOfNarrowWeight = 32;
// A single row is multiplied by this many packed panels at a time, each a stream from memory.
constexpr int kStreams = 4;
// Small tiles widen bytes in registers. On Zen 3, that is 1.27 times as fast for 4 rows as widening
// the panel first, 1.1 times for 8, and 0.93 times for 64.
constexpr int64_t kMostRowsOfSmallTiles = 8;

void schedule_with(Job& job, const Contraction& matmul, const Blocking& blocking) {
  const Gemm gemm(job, matmul, blocking, matmul.small_is_left ? 0 : 1);
  const auto emit = [&](Emitter& kb) {
    const Gemm::Part part = gemm.start_task(kb, matmul.dtype);
    kb.loop(gemm.blocks(), [&](Expr block) { gemm.multiply_block(kb, part, block); });
    gemm.finish_task(kb, part, [&](const Span& columns, const Block& sums) {
      if (!blocking.vnni || !blocking.vnni->is_lifted) return;
      unscale(kb, matmul, kSubnormalLift * kSubnormalLift, part.task.point, part.rows, columns,
              sums);
    });
  };
  job.add_launch(emit, gemm.arithmetic());
}

}  // namespace

Gemm::Gemm(Job& job, Contraction matmul, const Blocking& blocking, size_t small_position)
    : job_(job),
      matmul_(std::move(matmul)),
      b_(blocking),
      large_(job.scalars, {matmul_.large.element}),
      epilogue_(job.scalars, {}, job.scalars.stores()),
      width_(matmul_.width),
      rows_(Span::whole(b_.rows.axis)),
      columns_(Span::whole(b_.columns.axis)),
      depth_(Span::whole(b_.depth)) {
  // Panels that only one task would read are packed by that task.
  if (!b_.large_makes_panels && !sym::proves_le(rows_.count, b_.rows_per_task))
    pack_ahead(small_position);
  if (b_.packs_rows_ahead) pack_rows_ahead(small_position);
}

Block Gemm::packed_block(Emitter& kb, Expr batch, Expr panel, Expr step) const {
  const Expr start = (batch * panels() + panel) * panel_elements() + step * b_.panel_width;
  return {kb.buffer(packed_.value(), matmul_.dtype) + start, b_.panel_width};
}

void Gemm::pack_ahead(size_t position) {
  const auto emit = [&](Emitter& kb, fusion::BufferId packed) {
    packed_ = packed;
    const Task task =
        batched_task(kb, matmul_.batch, {panels(), depth_.pieces(kStepsPerPackingTask)});
    const Span steps = depth_.piece(task.place[1], kStepsPerPackingTask);
    pack(kb, {b_.columns.element, b_.vnni}, task.point, steps,
         columns_.piece(task.place[0], b_.panel_width),
         packed_block(kb, task.batch, task.place[0], steps.first), width_);
  };
  packed_ = job_.pack_operand(
      position, fmt::format("panels {} {}", b_.panel_width, steps_per_word()), matmul_.dtype,
      sym::product(extents_of(matmul_.batch)) * panels() * panel_elements(), emit);
}

Block Gemm::packed_rows(Emitter& kb, fusion::BufferId buffer, Expr batch, Expr row,
                        Expr step) const {
  const Expr start = (batch * sym::round_up(rows_.count, width_) + row) * rows_pitch() + step;
  return {kb.buffer(buffer, matmul_.dtype) + start, rows_pitch()};
}

void Gemm::pack_rows_ahead(size_t position) {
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
      position, fmt::format("rows {}", b_.vnni ? static_cast<int>(b_.vnni->dot) : -1),
      matmul_.dtype, rows * rows_pitch(), emit);
}

Broadcaster Gemm::rows_block(Emitter& kb, const Task& task, const Span& rows,
                             const Span& steps) const {
  if (!packed_rows_) {
    return broadcaster_for(kb, rows_operand(), task.point, rows, steps, b_.broadcasts_in_place,
                           width_);
  }
  const Block block = packed_rows(kb, *packed_rows_, task.batch, rows.first, steps.first);
  return [&kb, block](Expr row, Expr k) { return kb.load(block.at(row, k)); };
}

Block Gemm::in_packed_weight(Emitter& kb, const Point& point, Expr step, Expr column) const {
  return b_.packed_weight->from(
      kb, point.with(depth_.axis, step * steps_per_word()).with(columns_.axis, column));
}

Block Gemm::panel_block(Emitter& kb, const Task& task, const Span& columns,
                        const Span& steps) const {
  if (packed_) return packed_block(kb, task.batch, columns.first / b_.panel_width, steps.first);
  if (b_.packed_weight) return in_packed_weight(kb, task.point, steps.first, columns.first);
  const Block block = scratch_block(kb, matmul_.dtype, steps.capacity, b_.panel_width, width_);
  pack(kb, {b_.columns.element, b_.vnni}, task.point, steps, columns, block, width_);
  return block;
}

// Consecutive tasks take neighbouring strips.
Gemm::Part Gemm::start_task(Emitter& kb, DType sums) const {
  const size_t row_axis = b_.large_makes_panels ? 0 : 1;
  std::vector<Expr> grid(2, columns_.pieces(b_.columns_per_task));
  grid[row_axis] = rows_.pieces(b_.rows_per_task);
  const Task task = batched_task(kb, matmul_.batch, grid);
  const Span columns = columns_.piece(task.place[1 - row_axis], b_.columns_per_task);
  const Part part{task, rows_.piece(task.place[row_axis], b_.rows_per_task), columns,
                  columns.pieces(b_.panel_width),
                  scratch_block(kb, sums, b_.columns_per_task / b_.panel_width * b_.rows_per_task,
                                b_.panel_width, width_)};
  if (blocks() != 1) clear(kb, part.sums, part.panels * b_.rows_per_task, width_);
  return part;
}

void Gemm::multiply_block(Emitter& kb, const Part& part, Expr block,
                          const std::function<void(Product&, Expr)>& adapt) const {
  Span steps = depth_.piece(block, b_.steps_per_block);
  if (b_.has_whole_blocks) steps.count = b_.steps_per_block;
  const Broadcaster broadcast = rows_block(kb, part.task, part.rows, steps);
  kb.loop(part.panels, [&](Expr panel) {
    const Span columns = part.columns.piece(panel, b_.panel_width);
    Product product{broadcast, part.rows.count, panel_block(kb, part.task, columns, steps),
                    steps.count};
    product.vnni = b_.vnni;
    product.run = b_.run;
    if (adapt) adapt(product, panel);
    product.packed_weight = b_.packed_weight;
    product.trims_last_tiles = b_.packed_weight.has_value();
    widen_panel(kb, product, steps.capacity, columns.pieces(width_), b_.tile, width_);
    if (packed_ || b_.large_makes_panels) add_prefetches(kb, product, part, block, panel);
    multiply_into(kb, sums_of(part, panel), blocks() != 1, product, columns.pieces(width_), b_.tile,
                  width_);
  });
}

void Gemm::finish_task(Emitter& kb, const Part& part,
                       const std::function<void(const Span&, const Block&)>& complete) const {
  kb.loop(part.panels, [&](Expr panel) {
    const Span columns = part.columns.piece(panel, b_.panel_width);
    complete(columns, sums_of(part, panel));
    finish_panel(kb, part.task.point, part.rows, columns, sums_of(part, panel));
  });
}

// With a short depth the epilogue takes as long as the product, so it is told of a whole panel.
void Gemm::finish_panel(Emitter& kb, const Point& point, const Span& rows, const Span& columns,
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
void Gemm::add_prefetches(Emitter& kb, Product& product, const Part& part, Expr block,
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
      prefetch(kb, epilogue_, part.task.point, part.rows, part.columns.piece(panel, b_.panel_width),
               {tile, tiles}, line);
    });
  };
}

target::Tile tile_for_panels(const Job& job, const Contraction& matmul) {
  const target::Tile wide = job.target.wide_tile();
  const target::Tile broad = job.target.broad_tile();
  const Expr vectors = sym::ceil_div(matmul.large.axis.extent, matmul.width);
  // The vectors that fill no tile go one by one, at about half the speed.
  if (vectors % wide.vectors != 0 && vectors % broad.vectors == 0 &&
      sym::proves_le(vectors, kMostVectorsOfNarrowWeight)) {
    return broad;
  }
  const bool is_only_panel = vectors == wide.vectors;
  return is_only_panel || wide.vectors * matmul.width % kPackedWidth == 0 ? wide
                                                                          : job.target.tile();
}

void for_tiles_of_packed(Job& job, const Contraction& matmul, const PackedWeight& weight, Expr rows,
                         const std::function<void(target::Tile)>& schedule) {
  const int streams =
      std::min(kStreams * kPackedWidth / matmul.width, job.target.vector_registers / 2);
  const target::Tile usual = tile_for_panels(job, matmul);
  const bool widens =
      weight.steps == 4 && job.target.instructions.integer_dot == target::IntegerDot::Pairs;
  const int64_t few = widens ? kMostRowsOfSmallTiles : 1;
  job.only_if(equal(rows, 1), [&] { schedule({1, streams}); });
  job.only_if(within(rows, {2, few}), [&] { schedule({kRowsOfSmallTile, usual.vectors}); });
  job.only_if(less(few, rows), [&] { schedule(usual); });
}

// The broad tile is a few percent faster, but only if the small operand's `lines` fill its panels.
void schedule_gemm(Job& job, const Contraction& matmul, Expr lines) {
  const Blocking narrow = choose_blocking(job, matmul, job.target.tile());
  const Blocking broad = choose_blocking(job, matmul, job.target.broad_tile());
  const sym::Condition is_broad =
      broad.panel_width == narrow.panel_width
          ? sym::Condition(false)
          : equal(sym::ceil_div(lines, matmul.width) % broad.tile.vectors, 0);
  job.only_if(is_broad, [&] { schedule_with(job, matmul, broad); });
  job.only_if(!is_broad, [&] { schedule_with(job, matmul, narrow); });
}

void schedule_invariant_gemm(Job& job, const Contraction& matmul, Expr rows) {
  const auto blocking = [&](target::Tile tile) { return invariant_blocking(job, matmul, tile); };
  const Blocking of_many = blocking(tile_for_panels(job, matmul));
  job.only_if(equal(rows, 1), [&] {
    if (large_is_k_by_n(job, matmul) && !of_many.vnni) {
      schedule_gemv(job, matmul, 1, of_many.steps_per_block);
    } else {
      schedule_with(job, matmul, blocking({1, kStreams}));
    }
  });
  job.only_if(less(1, rows), [&] { schedule_with(job, matmul, of_many); });
}

void schedule_packed_gemm(Job& job, const Contraction& matmul, const PackedWeight& weight,
                          Expr rows) {
  for_tiles_of_packed(job, matmul, weight, rows, [&](target::Tile tile) {
    schedule_with(job, matmul, packed_weight_blocking(job, matmul, weight, tile));
  });
}

}  // namespace fw::lower::cpu
