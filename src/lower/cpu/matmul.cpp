// Matmul and batch matmul.
//
// The small operand, usually the activations, is packed into panels by a launch of its own. The
// large one, usually a weight, is never copied as a whole: a cached copy could go stale, and a
// fresh one would cost as much as a short input's whole product. A task takes a few dozen of its
// rows:
//
//   for each block of the depth:      the rows' block sits in L2; the next one is being prefetched
//     for each panel:                 the panel's block sits in L1
//       for each tile of the rows:    the sums sit in registers
//   for each panel: the epilogue
#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "base/arithmetic.h"
#include "lower/cpu/contraction.h"
#include "lower/cpu/tile.h"
#include "lower/cpu/traffic.h"

namespace fw::lower::cpu {
namespace {

static int64_t knob(const char* n, int64_t d) {
  const char* e = getenv(n);
  return e ? atoi(e) : d;
}

// Stands in for a dynamic extent when the sides are compared.
constexpr int64_t kTypicalExtent = 128;
// Each task reads its rows of the large operand from memory again, so it should cover many columns.
constexpr int64_t kMostColumnsPerTask = 256;
constexpr int64_t kStepsPerPackingTask = 256;

Contraction describe(Job& job) {
  const graph::Value anchor = job.group.anchor.value();
  const graph::Node& node = job.graph[anchor];
  const std::vector<Axis>& axes = job.group.axes;
  const size_t rank = axes.size();

  Contraction matmul;
  matmul.batch.assign(axes.begin(), axes.end() - 2);
  matmul.depth = fusion::make_axis("depth", job.graph[node.operands[0]].type.shape.back());
  const auto side = [&](size_t operand, size_t depth_axis, size_t own_axis) {
    fusion::Index index = job.group.index();
    index[depth_axis] = matmul.depth.index;
    return Side{job.scalars.element(node.operands[operand], index), axes[own_axis]};
  };
  matmul.small = side(0, rank - 1, rank - 2);
  matmul.large = side(1, rank - 2, rank - 1);
  const auto size = [](const Side& s) { return s.axis.extent.constant().value_or(kTypicalExtent); };
  if (size(matmul.small) > size(matmul.large)) std::swap(matmul.small, matmul.large);

  matmul.anchor = job.scalars.element(anchor, {});
  matmul.dtype = compute_type(node.type.dtype);
  matmul.width = job.target.lanes(matmul.dtype);
  return matmul;
}

// Here "rows" are the large side's, and "columns" the small side's.
class Blocked {
 public:
  Blocked(Job& job, Contraction matmul)
      : job_(job),
        matmul_(std::move(matmul)),
        large_(job.scalars, {matmul_.large.element}),
        tile_(job.target.tile()),
        width_(matmul_.width),
        panel_width_(tile_.vectors * width_),
        rows_(Span::whole(matmul_.large.axis)),
        columns_(Span::whole(matmul_.small.axis)),
        depth_(Span::whole(matmul_.depth)) {
    // Across its lines, a stride would put a tile's elements in too few sets of the cache.
    in_place_ = is_plain_load(job.scalars, matmul_.large.element, depth_.axis) &&
                large_.scatter(depth_.axis, width_) == 0;
    rows_per_task_ = round_up(knob("NC", 48), std::lcm(tile_.rows, width_));
    columns_per_task_ = balanced_length(columns_.count, kMostColumnsPerTask, panel_width_);
    const int64_t panel_steps = job.target.l1_bytes / (panel_width_ * size_of(matmul_.dtype));
    steps_per_block_ = balanced_length(depth_.count, knob("KC", panel_steps / (in_place_ ? 2 : 4)),
                                       kStepsPerChunk);
  }

  void schedule() {
    // Panels that only one task would read are packed by that task.
    if (!sym::proves_le(rows_.count, rows_per_task_)) {
      const Expr batches = sym::product(extents_of(matmul_.batch));
      packed_ = job_.add_workspace(matmul_.dtype, batches * panels() * panel_elements());
      job_.add_launch([&](Emitter& kb) { emit_packing(kb); });
    }
    job_.add_launch([&](Emitter& kb) { emit_product(kb); });
  }

 private:
  [[nodiscard]] Expr panels() const { return columns_.pieces(panel_width_); }
  [[nodiscard]] Expr panel_elements() const {
    return sym::round_up(depth_.count, width_) * panel_width_;
  }
  [[nodiscard]] Expr depth_blocks() const { return sym::max(depth_.pieces(steps_per_block_), 1); }

  Block packed_block(Emitter& kb, Expr batch, Expr panel, const Span& steps) const {
    const Expr start = (batch * panels() + panel) * panel_elements() + steps.first * panel_width_;
    return {kb.buffer(packed_.value(), matmul_.dtype) + start, panel_width_};
  }

  void emit_packing(Emitter& kb) const {
    const Task task =
        batched_task(kb, matmul_.batch, {panels(), depth_.pieces(kStepsPerPackingTask)});
    const Span steps = depth_.piece(task.place[1], kStepsPerPackingTask);
    stage(kb, matmul_.small.element, task.point, steps, columns_.piece(task.place[0], panel_width_),
          packed_block(kb, task.batch, task.place[0], steps), width_);
  }

  Block panel_block(Emitter& kb, const Task& task, const Span& columns, const Span& steps) const {
    if (packed_) return packed_block(kb, task.batch, columns.first / panel_width_, steps);
    const Block block = scratch_block(kb, matmul_.dtype, steps.capacity, panel_width_, width_);
    stage(kb, matmul_.small.element, task.point, steps, columns, block, width_);
    return block;
  }

  void emit_product(Emitter& kb) const {
    const Task task = batched_task(
        kb, matmul_.batch, {columns_.pieces(columns_per_task_), rows_.pieces(rows_per_task_)});
    const Span columns = columns_.piece(task.place[0], columns_per_task_);
    const Span rows = rows_.piece(task.place[1], rows_per_task_);
    const Expr own_panels = columns.pieces(panel_width_);
    const Block all_sums = scratch_block(
        kb, matmul_.dtype, columns_per_task_ / panel_width_ * rows_per_task_, panel_width_, width_);
    const auto sums = [&](Expr panel) {
      return Block{all_sums.at(panel * rows_per_task_, 0), panel_width_};
    };

    kb.loop(depth_blocks(), [&](Expr block) {
      const Span steps = depth_.piece(block, steps_per_block_);
      const Reader large =
          read_block(kb, matmul_.large.element, task.point, rows, steps, in_place_, width_);
      const Value first = equal(kb.index(block), 0);
      kb.loop(own_panels, [&](Expr panel) {
        const Span own = columns.piece(panel, panel_width_);
        Product product{large, rows.count, panel_block(kb, task, own, steps), steps.count};
        product.prefetch = prefetcher(kb, task.point, rows, block, panel, own_panels);
        multiply_panel(kb, product, own.pieces(width_), sums(panel), first);
      });
    });
    kb.loop(own_panels, [&](Expr panel) {
      finish(kb, matmul_.anchor, task.point, rows, columns.piece(panel, panel_width_), sums(panel),
             width_);
    });
  }

  // The last panel may have fewer vectors than a tile. It goes one vector at a time.
  void multiply_panel(Emitter& kb, Product product, Expr vectors, const Block& sums,
                      Value first) const {
    const Block panel = product.panel;
    const auto run = [&](Expr start, int count) {
      product.panel.data = panel.at(0, start);
      product.deliver = [&](Expr row, int column, Value sum) {
        const Pointer place = sums.at(row, start + column);
        kb.store_vector(place, depth_blocks() == 1
                                   ? sum
                                   : select(first, sum, sum + kb.load_vector(place, width_)));
      };
      multiply(kb, product, {tile_.rows, count}, width_);
    };
    kb.when_less(tile_.vectors - 1, vectors, [&] { run(0, tile_.vectors); });
    kb.when_less(vectors, tile_.vectors,
                 [&] { kb.loop(vectors, [&](Expr vector) { run(vector * width_, 1); }); });
  }

  // Spreads prefetches of the large operand's next block evenly over the tiles of this one. The
  // runtime hands a thread consecutive tasks, so after the last block comes the next task's first.
  std::function<void(Expr, Expr)> prefetcher(Emitter& kb, const Point& point, const Span& rows,
                                             Expr block, Expr panel, Expr panels) const {
    const auto direct = [&](const Access& access) {
      return std::ranges::none_of(sym::symbols(access.offset),
                                  [&](Expr s) { return job_.scalars.is_lookup(s); }) &&
             (large_.is_consecutive(access, depth_.axis, width_) ||
              large_.is_consecutive(access, rows.axis, width_));
    };
    const auto found = std::ranges::find_if(large_.loads(), direct);
    if (found == large_.loads().end() || !packed_ || knob("NOPF", 0)) return {};

    const Access access = *found;
    const bool along_depth = large_.is_consecutive(access, depth_.axis, width_);
    const int64_t per_line = job_.target.cache_line_bytes / size_of(access.dtype);
    const int64_t lines_per_step = ceil_div(rows_per_task_, per_line) + 1;
    const int64_t lines = along_depth ? rows_per_task_ : kStepsPerChunk * lines_per_step;
    const int64_t tiles = rows_per_task_ / tile_.rows;
    const Expr share = sym::ceil_div(lines, panels * tiles);
    const Expr next_row = rows.first + (block + 1) / depth_blocks() * rows_per_task_;
    const Expr next_step = (block + 1) % depth_blocks() * steps_per_block_;

    return [=, this, &kb](Expr tile, Expr chunk) {
      kb.loop(share, [&](Expr i) {
        const Expr line = sym::min((panel * tiles + tile) * share + i, lines - 1);
        const Expr row = along_depth ? line : line % lines_per_step * per_line;
        const Expr step = chunk * kStepsPerChunk + (along_depth ? 0 : line / lines_per_step);
        kb.prefetch(kb.locate(
            access, point.with(rows_.axis, next_row + row).with(depth_.axis, next_step + step)));
      });
    };
  }

  Job& job_;
  Contraction matmul_;
  Traffic large_;
  target::Tile tile_;
  int width_;
  int panel_width_;
  Span rows_;
  Span columns_;
  Span depth_;

  bool in_place_ = false;
  int64_t rows_per_task_ = 0;
  Expr columns_per_task_;
  Expr steps_per_block_;
  std::optional<fusion::BufferId> packed_;
};

}  // namespace

void schedule_matmul(Job& job) {
  Contraction matmul = describe(job);
  if (matmul.small.axis.extent.constant().value_or(kTypicalExtent) <= kFewRows) {
    schedule_few_rows(job, matmul);
  } else {
    Blocked(job, std::move(matmul)).schedule();
  }
}

}  // namespace fw::lower::cpu
