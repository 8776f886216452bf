// Matmul and batch matmul.
//
// The large operand, usually a weight, is never copied as a whole: a cached copy could go stale,
// and a fresh one would cost as much as a short input's whole product. A task takes a strip of it,
// a few dozen wide, and multiplies that by up to a few hundred lines of the small operand:
//
//   for each block of the depth:      the strip's block sits in L2; the next is being prefetched
//     for each panel:                 the panel's block sits in L1
//       for each tile of the rows:    the sums sit in registers
//   for each panel: the epilogue
//
// The strides decide which operand makes the panels. As a rule it is the small one, packed by a
// launch of its own, and the large one is broadcast from where it lies. But a large operand that is
// consecutive across the depth, a [K, N] weight, makes panels by a plain copy, and then nothing is
// transposed or packed ahead. A batch of many small matrices has one strip for each.
//
// A weight that was packed into bands (see passes/pack_weights.h) is its own panels: nothing is
// copied, whatever the number of rows.
//
// few_rows.cpp and slab_matmul.cpp have the schedules for very few rows, and for a matrix unit.
#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "base/format.h"
#include "lower/cpu/contraction.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/subnormals.h"
#include "lower/cpu/tile.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

// Stands in for a dynamic extent when the sides are compared.
constexpr int64_t kTypicalExtent = 128;
// On Zen 3 at BERT's shapes, strips of 24 and of 96 are up to 4% slower.
constexpr int64_t kStripWidth = 48;
// Each task reads its strip from memory again, so it should cover much of the small operand.
constexpr int64_t kFewestLinesPerTask = 64;
constexpr int64_t kMostLinesPerTask = 256;
constexpr int64_t kStepsPerPackingTask = 256;
constexpr int64_t kPlentyOfTasks = 16;
constexpr int64_t kPageBytes = 4096;
// The bands that one row is multiplied by at a time.
constexpr int kStreams = 4;

// The left operand is taken for the small one.
Contraction describe(Job& job) {
  const graph::Value anchor = job.group.anchor.value();
  const graph::Node& node = job.graph[anchor];
  const std::vector<Axis>& axes = job.group.axes;
  const size_t rank = axes.size();

  Contraction matmul;
  matmul.batch.assign(axes.begin(), axes.end() - 2);
  matmul.depth = fusion::make_axis("depth", job.graph[node.operands[0]].type.shape.back());
  matmul.small = {job.matrix_operand(0, axes[rank - 2], matmul.depth), axes[rank - 2]};
  matmul.large = {job.matrix_operand(1, matmul.depth, axes.back()), axes.back()};
  matmul.anchor = job.scalars.element(anchor, {});
  matmul.dtype = compute_type(node.type.dtype);
  matmul.width = job.target.lanes(matmul.dtype);
  return matmul;
}

// The tile's roles, and the sizes of the blocks. "Rows" are those of the operand that is broadcast,
// and "columns" those of the panels.
struct Blocking {
  std::optional<Words> words;
  Axis depth;  // in words, if there are any
  bool large_makes_panels = false;
  bool broadcasts_in_place = false;
  std::optional<Bands> bands;  // if the large operand is its own panels
  Side rows;
  Side columns;
  target::Tile tile;
  int panel_width = 0;
  Expr rows_per_task;
  Expr columns_per_task;
  Expr steps_per_block;
};

// A thread meets the same packed lines again with each strip, so they should stay in its L2. It
// then also reads mostly what it packed itself: sharing with a core on another die makes packing
// four times as slow.
int64_t packed_lines_per_task(const Job& job, Expr depth, DType dtype) {
  const int64_t line_bytes = std::max<int64_t>(depth.constant().value_or(0), 1) * size_of(dtype);
  const int64_t lines = job.target.l2_bytes / 4 / line_bytes;
  return std::clamp(lines - (lines % kFewestLinesPerTask), kFewestLinesPerTask, kMostLinesPerTask);
}

// Across its lines, a stride would put a tile's elements in too few sets of the cache.
bool suits_broadcasts(const Job& job, const Contraction& matmul, const Side& side) {
  const Scalar& scalar = job.scalars[side.element];
  return scalar.kind == Scalar::Kind::Load && scalar.access.dtype == matmul.dtype &&
         Traffic(job.scalars, {side.element}).scatter(matmul.depth.index, matmul.width) == 0;
}

Blocking banded_blocking(const Job& job, const Contraction& matmul, const Bands& bands,
                         target::Tile tile) {
  const int panel_width = tile.vectors * matmul.width;
  // A band's block fills half of L1. On Zen 3, longer ones cost about 5% at 8 to 32 rows.
  const int64_t steps = job.target.l1_bytes / 2 / (kBand * size_of(matmul.dtype));
  return {.depth = matmul.depth,
          .large_makes_panels = true,
          .broadcasts_in_place = suits_broadcasts(job, matmul, matmul.small),
          .bands = bands,
          .rows = matmul.small,
          .columns = matmul.large,
          .tile = tile,
          .panel_width = panel_width,
          .rows_per_task = balanced_length(matmul.small.axis.extent, kMostLinesPerTask, tile.rows),
          .columns_per_task = round_up(kStripWidth, panel_width),
          .steps_per_block = balanced_length(matmul.depth.extent, steps, kStepsPerChunk)};
}

// `tile` is for panels that the small operand makes.
Blocking choose_blocking(const Job& job, const Contraction& matmul, target::Tile tile) {
  const auto words = words_for(job.scalars, matmul.small.element, matmul.large.element,
                               matmul.depth, job.target.instructions);
  const auto scatter = [&](const Side& side, const Axis& axis) {
    return Traffic(job.scalars, {side.element}).scatter(axis.index, matmul.width);
  };
  // Then each operand is staged once, by the thread that uses it.
  const bool is_one_strip =
      sym::proves_le(kPlentyOfTasks, sym::product(extents_of(matmul.batch))) &&
      sym::proves_le(matmul.large.axis.extent, kMostLinesPerTask);
  const bool flips =
      scatter(matmul.large, matmul.large.axis) < scatter(matmul.large, matmul.depth) &&
      (is_one_strip || suits_broadcasts(job, matmul, matmul.small));

  Blocking b{
      .words = words,
      .depth = {matmul.depth.index, sym::ceil_div(matmul.depth.extent, words ? words->steps() : 1)},
      .large_makes_panels = flips,
      .rows = flips ? matmul.small : matmul.large,
      .columns = flips ? matmul.large : matmul.small,
      .tile = flips ? job.target.tile() : tile};
  b.broadcasts_in_place = suits_broadcasts(job, matmul, b.rows);
  if (flips && !is_one_strip &&
      !sym::proves_le(b.columns.axis.extent, 2 * b.tile.vectors * matmul.width)) {
    b.tile = job.target.wide_tile();
  }
  b.panel_width = b.tile.vectors * matmul.width;

  const auto per_task = [&](const Side& side, int64_t unit) -> Expr {
    if (side.element == matmul.large.element && !is_one_strip) return round_up(kStripWidth, unit);
    const int64_t most = flips || is_one_strip
                             ? kMostLinesPerTask
                             : packed_lines_per_task(job, b.depth.extent, matmul.dtype);
    return balanced_length(side.axis.extent, most, unit);
  };
  b.rows_per_task = per_task(b.rows, std::lcm(b.tile.rows, matmul.width));
  b.columns_per_task = per_task(b.columns, b.panel_width);

  // A strip that runs across the depth has its lines far apart, at worst all at one place in their
  // pages, and L2 must hold two blocks of them. Twice that length costs 8% on Zen 3, and half
  // of it 4% on Zen 4.
  const bool is_spread = (flips || !b.broadcasts_in_place) && !is_one_strip;
  // A broad panel gains more from long blocks than it loses by outgrowing L1.
  const int64_t step_bytes = job.target.tile().vectors * matmul.width * size_of(matmul.dtype);
  const auto steps = static_cast<uint64_t>(
      is_spread ? std::clamp<int64_t>(job.target.l2_bytes / kPageBytes / 2, 64, 256)
                : job.target.l1_bytes * (is_one_strip ? 2 : 1) / step_bytes);
  b.steps_per_block = balanced_length(b.depth.extent, std::bit_ceil(steps), kStepsPerChunk);
  return b;
}

class Blocked {
 public:
  Blocked(Job& job, Contraction matmul, const Blocking& blocking)
      : job_(job),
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
    if (!b_.large_makes_panels && !sym::proves_le(rows_.count, b_.rows_per_task)) pack();
    job_.add_launch([&](Emitter& kb) { emit_product(kb); });
  }

 private:
  // What one task covers.
  struct Part {
    Task task;
    Span rows;
    Span columns;
    Expr panels;
  };

  [[nodiscard]] int steps_per_word() const { return b_.words ? b_.words->steps() : 1; }
  [[nodiscard]] Expr panels() const { return columns_.pieces(b_.panel_width); }
  [[nodiscard]] Expr panel_elements() const {
    return sym::round_up(depth_.count, width_) * b_.panel_width;
  }
  [[nodiscard]] Expr blocks() const { return sym::max(depth_.pieces(b_.steps_per_block), 1); }

  Block packed_block(Emitter& kb, Expr batch, Expr panel, Expr step) const {
    const Expr start = (batch * panels() + panel) * panel_elements() + step * b_.panel_width;
    return {kb.buffer(packed_.value(), matmul_.dtype) + start, b_.panel_width};
  }

  void pack() {
    const Expr batches = sym::product(extents_of(matmul_.batch));
    packed_ = job_.pack_operand(matmul_.small_is_left ? 0 : 1,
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
    stage(kb, {b_.columns.element, b_.words}, task.point, steps,
          columns_.piece(task.place[0], b_.panel_width),
          packed_block(kb, task.batch, task.place[0], steps.first), width_);
  }

  Block in_bands(Emitter& kb, const Point& point, Expr step, Expr column) const {
    return b_.bands->from(kb, point.with(depth_.axis, step).with(columns_.axis, column));
  }

  Block panel_block(Emitter& kb, const Task& task, const Span& columns, const Span& steps) const {
    if (packed_) return packed_block(kb, task.batch, columns.first / b_.panel_width, steps.first);
    if (b_.bands) return in_bands(kb, task.point, steps.first, columns.first);
    const Block block = scratch_block(kb, matmul_.dtype, steps.capacity, b_.panel_width, width_);
    stage(kb, {b_.columns.element, b_.words}, task.point, steps, columns, block, width_);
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
    const Block all_sums =
        scratch_block(kb, matmul_.dtype, b_.columns_per_task / b_.panel_width * b_.rows_per_task,
                      b_.panel_width, width_);
    const auto sums = [&](Expr panel) {
      return Block{all_sums.at(panel * b_.rows_per_task, 0), b_.panel_width};
    };
    if (blocks() != 1) clear(kb, all_sums, part.panels * b_.rows_per_task, width_);

    kb.loop(blocks(), [&](Expr block) {
      const Span steps = depth_.piece(block, b_.steps_per_block);
      const Reader rows = read_block(kb, {b_.rows.element, b_.words, /*is_broadcast=*/true}, point,
                                     part.rows, steps, b_.broadcasts_in_place, width_);
      kb.loop(part.panels, [&](Expr panel) {
        const Span columns = part.columns.piece(panel, b_.panel_width);
        Product product{rows, part.rows.count, panel_block(kb, part.task, columns, steps),
                        steps.count};
        product.words = b_.words;
        product.bands = b_.bands;
        product.trims_last_tiles = b_.bands.has_value();
        if (packed_ || b_.large_makes_panels) add_prefetches(kb, product, part, block, panel);
        multiply_into(kb, sums(panel), blocks() != 1, product, columns.pieces(width_), b_.tile,
                      width_);
      });
    });
    kb.loop(part.panels, [&](Expr panel) {
      const Span columns = part.columns.piece(panel, b_.panel_width);
      if (b_.words && b_.words->is_lifted) {
        unscale(kb, matmul_, kSubnormalLift * kSubnormalLift, point, part.rows, columns,
                sums(panel));
      }
      finish(kb, matmul_.anchor, point, part.rows, columns, sums(panel), width_);
    });
  }

  // While a panel's tiles run, they fetch the strip's next block, the next packed panel and, in the
  // last block, what the epilogue will touch. The runtime hands a thread consecutive tasks, so
  // after the last block comes the next strip's first. Of a packed weight they fetch only the next
  // panel, which reads it in order: on Zen 3 that is 1.5 times as fast for a few rows.
  void add_prefetches(Emitter& kb, Product& product, const Part& part, Expr block,
                      Expr panel) const {
    const int64_t line = job_.target.cache_line_bytes;
    const Expr tiles = sym::ceil_div(part.rows.capacity, b_.tile.rows);
    const auto first_step = [this](Expr of_block, Expr chunk) {
      return of_block % blocks() * b_.steps_per_block + chunk * kStepsPerChunk;
    };
    const Expr next_panel = (panel + 1) % part.panels;
    const Expr its_block = block + (panel + 1) / part.panels;

    product.before_chunk = [=, this, &kb, &part](Expr tile, Expr chunk) {
      const Point& point = part.task.point;
      if (b_.bands) {
        const Expr strip = part.columns.first + its_block / blocks() * part.columns.capacity;
        for (int j = 0; j < b_.panel_width; j += kBand) {
          const Expr column = strip + next_panel * b_.panel_width + j;
          prefetch(kb, in_bands(kb, point, first_step(its_block, chunk), column).data,
                   kStepsPerChunk * kBand, {tile, tiles}, line);
        }
        return;
      }
      Span strip = b_.large_makes_panels ? part.columns : part.rows;
      strip.first = strip.first + (block + 1) / blocks() * strip.capacity;
      const Expr length = kStepsPerChunk * steps_per_word();
      const Span steps{depth_.axis, first_step(block + 1, chunk) * steps_per_word(), length,
                       length};
      prefetch(kb, large_, point, steps, strip, {panel * tiles + tile, part.panels * tiles}, line);
      if (!packed_) return;
      const Expr next = part.columns.first / b_.panel_width + next_panel;
      const Expr step = first_step(its_block, chunk);
      prefetch(kb, packed_block(kb, part.task.batch, next, step).data,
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
  Contraction matmul_;
  Blocking b_;
  Traffic large_;
  Traffic epilogue_;
  int width_;
  Span rows_;
  Span columns_;
  Span depth_;
  std::optional<fusion::BufferId> packed_;
};

// The broad tile is a few percent faster, but only if the small operand's `lines` fill its panels.
void schedule_blocked(Job& job, const Contraction& matmul, Expr lines) {
  const Blocking narrow = choose_blocking(job, matmul, job.target.tile());
  const Blocking broad = choose_blocking(job, matmul, job.target.broad_tile());
  const sym::Condition is_broad =
      broad.panel_width == narrow.panel_width
          ? sym::Condition(false)
          : equal(sym::ceil_div(lines, matmul.width) % broad.tile.vectors, 0);
  job.only_if(is_broad, [&] { Blocked(job, matmul, broad).schedule(); });
  job.only_if(!is_broad, [&] { Blocked(job, matmul, narrow).schedule(); });
}

void schedule_banded(Job& job, const Contraction& matmul, const Bands& bands, bool has_one_row) {
  const target::Tile wide = job.target.wide_tile();
  const bool fits_bands = wide.vectors * matmul.width % kBand == 0;
  const target::Tile usual = fits_bands ? wide : job.target.tile();
  const target::Tile one_row{
      1, std::min(kStreams * kBand / matmul.width, job.target.vector_registers / 2)};
  Blocked(job, matmul, banded_blocking(job, matmul, bands, has_one_row ? one_row : usual))
      .schedule();
}

}  // namespace

// The left operand's rows are usually tokens or samples. Their number is an argument, and where it
// is not known yet, it picks the schedule at run time.
void schedule_matmul(Job& job) {
  Contraction matmul = describe(job);
  const Expr rows = matmul.small.axis.extent;
  const int64_t typical_rows = rows.constant().value_or(kTypicalExtent);
  const int64_t typical_columns = matmul.large.axis.extent.constant().value_or(kTypicalExtent);
  const bool swaps = typical_rows > typical_columns;
  matmul.small.axis.extent = job.argument(rows);
  Contraction usual = matmul;
  if (swaps) std::swap(usual.small, usual.large);
  usual.small_is_left = !swaps;

  const auto bands = find_bands(job.scalars, matmul.large.element, matmul.depth, matmul.large.axis);
  if (!bands && swaps && typical_columns <= kFewRows) {
    schedule_few_rows(job, usual, static_cast<int>(typical_columns));
    return;
  }
  const bool takes_slabs = suits_slabs(job, usual, rows);
  const int64_t few = bands && !takes_slabs ? 1 : kFewRows;
  const auto schedule_up_to = [&](int most_rows) {
    bands ? schedule_banded(job, matmul, *bands, most_rows == 1)
          : schedule_few_rows(job, matmul, most_rows);
  };
  job.only_if(equal(rows, 1), [&] { schedule_up_to(1); });
  job.only_if(within(rows, {2, few}), [&] { schedule_up_to(kFewRows); });
  job.only_if(less(few, rows), [&] {
    if (takes_slabs) {
      schedule_slabs(job, usual);
    } else if (bands) {
      schedule_banded(job, matmul, *bands, false);
    } else {
      schedule_blocked(job, usual, swaps ? usual.small.axis.extent : rows);
    }
  });
}

}  // namespace fw::lower::cpu
