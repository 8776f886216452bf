// Matmul on a matrix unit. See slabs.h for how that keeps float32's precision.
//
// A launch of its own turns the small operand into slabs. The large one, usually a weight, is read
// once where it lies, frozen or not. A task takes a few *strips* of it, each of 32 lines:
//
//   for each block of the depth, and each strip:    the strip's slabs sit in L1
//     for each 32 lines of the small operand:       the sums sit in the unit's registers
//   for each strip: the epilogue
//
// Each pass of the outer loop is a *stage*. While the unit works on one, the vector registers are
// free to fill the slabs of the next, and to prefetch what the one after that will read.
#include <algorithm>

#include "base/format.h"
#include "lower/cpu/contraction.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/slabs.h"
#include "lower/cpu/subnormals.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

using kernel::kMatrixSide;

// With less depth, or fewer lines, filling the slabs takes longer than the unit saves.
constexpr int64_t kLeastExtent = 64;
constexpr int64_t kMostLinesPerTask = 256;
constexpr int64_t kSlabsPerPackingTask = 8;
constexpr int64_t kEnoughTasks = 8;
// The products of the least pieces vanish beside a large sum, and all to one side. So sums start
// afresh after this many blocks, of some 128 steps each.
constexpr int64_t kBlocksPerRun = 8;
// In a task, if that leaves enough tasks.
constexpr int64_t kLeastStrips = 4;
constexpr int64_t kMostStrips = 6;

class SlabMatmul {
 public:
  SlabMatmul(Job& job, const Contraction& matmul, const Slabs& large, const Slabs& small)
      : job_(job),
        matmul_(matmul),
        large_(large),
        small_(small),
        traffic_(job.scalars, {matmul.large.element}),
        large_lines_(Span::whole(matmul.large.axis)),
        small_lines_(Span::whole(matmul.small.axis)),
        depth_(Span::whole(
            {matmul.depth.index, sym::ceil_div(matmul.depth.extent, steps_per_word())})) {
    const int64_t in_l1 = job.target.l1_bytes / 2 / (large.words() * size_of(DType::I32));
    slabs_per_stage_ = balanced_length(slabs(), in_l1, 1);
    lines_per_task_ = balanced_length(small_lines_.count, kMostLinesPerTask, kSlabLines);

    // More strips share each fetch of the small operand, which counts once that outgrows L2.
    const Expr bytes = lines_per_task_ / kSlabLines * slabs() * small.words() * size_of(DType::I32);
    const Expr most = sym::min(kLeastStrips + bytes / (job.target.l2_bytes / 2), kMostStrips);
    const Expr all =
        batches() * small_lines_.pieces(lines_per_task_) * large_lines_.pieces(kSlabLines);
    strips_per_task_ = sym::max(sym::min(all / kEnoughTasks, most), 1);
  }

  void schedule() {
    const Expr words = batches() * small_lines_.pieces(kSlabLines) * slabs() * small_.words();
    packed_ = job_.pack_operand(
        matmul_.small_is_left ? 0 : 1, fmt::format("slabs {}", small_.is_left()), DType::I32, words,
        [&](Emitter& kb, fusion::BufferId packed) { emit_packing(kb, packed); });
    job_.add_launch([&](Emitter& kb) { emit_product(kb); });
  }

 private:
  // What one task covers.
  struct Part {
    Task task;
    Span small_lines;
    Span large_lines;
    Expr groups;  // of 32 lines of the small operand
    Expr strips;
    Expr stages;
  };

  struct Stage {
    Expr block;
    Expr strip;
    Span lines;
    Span steps;
  };

  [[nodiscard]] int steps_per_word() const {
    return large_.source().words ? large_.source().words->steps() : 1;
  }
  [[nodiscard]] Expr batches() const { return sym::product(extents_of(matmul_.batch)); }
  [[nodiscard]] Expr slabs() const { return depth_.pieces(large_.depth()); }
  [[nodiscard]] Expr blocks() const {
    return sym::max(sym::ceil_div(slabs(), slabs_per_stage_), 1);
  }

  Pointer packed_slab(Emitter& kb, fusion::BufferId packed, Expr batch, Expr group,
                      Expr slab) const {
    const Expr run = batch * small_lines_.pieces(kSlabLines) + group;
    return kb.buffer(packed, DType::I32) + (run * slabs() + slab) * small_.words();
  }

  void emit_packing(Emitter& kb, fusion::BufferId packed) const {
    const Span all = Span::whole({0, slabs()});
    const Task task = batched_task(
        kb, matmul_.batch, {small_lines_.pieces(kSlabLines), all.pieces(kSlabsPerPackingTask)});
    const Span own = all.piece(task.place[1], kSlabsPerPackingTask);
    kb.loop(own.count, [&](Expr i) {
      small_.fill(kb, task.point, small_lines_.piece(task.place[0], kSlabLines),
                  depth_.piece(own.first + i, small_.depth()),
                  packed_slab(kb, packed, task.batch, task.place[0], own.first + i));
    });
  }

  // Consecutive tasks take neighbouring strips.
  Part own_part(Emitter& kb) const {
    const Expr length = strips_per_task_ * kSlabLines;
    const Task task = batched_task(
        kb, matmul_.batch, {small_lines_.pieces(lines_per_task_), large_lines_.pieces(length)});
    const Span small_lines = small_lines_.piece(task.place[0], lines_per_task_);
    const Span large_lines = large_lines_.piece(task.place[1], length);
    const Expr strips = large_lines.pieces(kSlabLines);
    return {task,   small_lines,      large_lines, small_lines.pieces(kSlabLines),
            strips, strips * blocks()};
  }

  // After a task's last stage comes the next task's first.
  Stage stage_at(Emitter& kb, const Part& part, Expr number) const {
    const Expr block = kb.bind(kb.index(number / part.strips % blocks()), blocks());
    const Expr strip = kb.bind(kb.index(number % part.strips), strips_per_task_);
    Span lines = part.large_lines.piece(strip, kSlabLines);
    if (!sym::proves_lt(number, part.stages))
      lines.first = lines.first + number / part.stages * strips_per_task_ * kSlabLines;
    return {block, strip, lines, depth_.piece(block, slabs_per_stage_ * large_.depth())};
  }

  // How many slabs of a stage are filled during the one before: only whole ones.
  Expr filled_ahead(Emitter& kb, const Part& part, const Stage& before, const Stage& stage,
                    Expr number) const {
    const Expr whole =
        sym::min(stage.steps.count / large_.depth(), before.steps.pieces(large_.depth()));
    const Value can =
        (kb.index(number) < kb.index(part.stages)) & (kb.index(stage.lines.count) >= kSlabLines);
    return kb.bind(select(~can, 0, kb.index(whole)), slabs_per_stage_ + 1);
  }

  // For each strip and group of a task. A block has a row for each line of the left operand.
  std::function<Block(Expr strip, Expr group)> blocks_of_sums(Emitter& kb) const {
    const Pointer all = kb.scratch(matmul_.dtype, strips_per_task_ * lines_per_task_ * kSlabLines);
    return [=, this](Expr strip, Expr group) {
      return Block{all + (strip * lines_per_task_ + group * kSlabLines) * kSlabLines, kSlabLines};
    };
  }

  static void add_block(Emitter& kb, const Block& from, const Block& to) {
    kb.loop(kSlabLines, [&](Expr i) {
      kb.store_vector(to.at(i, 0), kb.load_vector(to.at(i, 0), kSlabLines) +
                                       kb.load_vector(from.at(i, 0), kSlabLines));
    });
  }

  // Saves the sums if a new run begins with this block.
  static void keep_run(Emitter& kb, Expr block, const Block& sums, const Block& earlier) {
    kb.when_less(block % kBlocksPerRun, 1, [&] {
      kb.when_less(block, 1, [&] { clear(kb, earlier, kSlabLines, kMatrixSide); });
      kb.when_less(0, block, [&] { add_block(kb, sums, earlier); });
    });
  }

  void emit_product(Emitter& kb) const {
    const Part part = own_part(kb);
    const auto sums = blocks_of_sums(kb);
    const bool has_runs = matmul_.dtype == DType::F32 && !sym::proves_le(blocks(), kBlocksPerRun);
    const auto earlier_runs = has_runs ? blocks_of_sums(kb) : sums;
    const Pointer near = kb.scratch(DType::I32, 2 * slabs_per_stage_ * large_.words());
    const auto near_slab = [&](Expr number, Expr slab) {
      return near + (number % 2 * slabs_per_stage_ + slab) * large_.words();
    };

    const kernel::Variable filled = kb.variable(kb.index(0));
    kernel::Matrices::with(kb, [&](const kernel::Matrices& unit) {
      kb.loop(part.stages, [&](Expr number) {
        const Stage stage = stage_at(kb, part, number);
        const Expr count = stage.steps.pieces(large_.depth());
        const Expr done = kb.bind(kb.get(filled), slabs_per_stage_ + 1);
        kb.loop(count - done, [&](Expr i) {
          large_.fill(kb, part.task.point, stage.lines, stage.steps.piece(done + i, large_.depth()),
                      near_slab(number, done + i));
        });

        const Stage next = stage_at(kb, part, number + 1);
        const Stage later = stage_at(kb, part, number + 2);
        const Expr ahead = filled_ahead(kb, part, stage, next, number + 1);
        kb.set(filled, kb.index(ahead));
        kb.loop(part.groups, [&](Expr group) {
          const Span lines = part.small_lines.piece(group, kSlabLines);
          SlabProduct product{{&large_, near_slab(number, 0), stage.lines.count},
                              {&small_,
                               packed_slab(kb, packed_, part.task.batch, lines.first / kSlabLines,
                                           stage.block * slabs_per_stage_),
                               lines.count},
                              count};
          product.meanwhile = [&](Expr slab, int turn) {
            const auto start = [&](Expr of_turn) {
              const Expr vector =
                  (group * kTurnsPerSlab + of_turn) * (kSlabVectors / kTurnsPerSlab) / part.groups;
              return kb.bind(kb.index(vector), kSlabVectors + 1);
            };
            const Expr first = start(turn);
            kb.loop(start(turn + 1) - first, [&](Expr i) {
              fetch(kb, part.task.point, later, slab, first + i);
              kb.when_less(slab, ahead, [&] {
                large_.fill_vector(kb, part.task.point, next.lines,
                                   next.steps.piece(slab, large_.depth()), first + i,
                                   near_slab(number + 1, slab));
              });
            });
          };
          const Block own = sums(stage.strip, group);
          if (has_runs) keep_run(kb, stage.block, own, earlier_runs(stage.strip, group));
          multiply_slabs(kb, unit, product, own,
                         has_runs ? stage.block % kBlocksPerRun : stage.block);
        });
      });
    });

    kb.loop(part.groups, [&](Expr group) {
      kb.loop(part.strips, [&](Expr strip) {
        if (has_runs) {
          kb.when_less(kBlocksPerRun, blocks(),
                       [&] { add_block(kb, earlier_runs(strip, group), sums(strip, group)); });
        }
        finish_block(kb, part.task.point, part.large_lines.piece(strip, kSlabLines),
                     part.small_lines.piece(group, kSlabLines), sums(strip, group));
      });
    });
  }

  // Prefetches one vector's share of a slab.
  void fetch(Emitter& kb, const Point& point, const Stage& stage, Expr slab, Expr vector) const {
    const int length = large_.depth() * steps_per_word();
    const Span steps{depth_.axis, stage.steps.first * steps_per_word() + slab * length, length,
                     length};
    const Span lines{stage.lines.axis, stage.lines.first, kSlabLines, kSlabLines};
    prefetch(kb, traffic_, point, steps, lines, {vector, kSlabVectors},
             job_.target.cache_line_bytes);
  }

  void finish_block(Emitter& kb, const Point& point, const Span& large_lines,
                    const Span& small_lines, const Block& sums) const {
    const Span& rows = large_.is_left() ? large_lines : small_lines;
    const Span& columns = large_.is_left() ? small_lines : large_lines;
    if (matmul_.dtype == DType::F32)
      unscale(kb, matmul_, large_.scale() * small_.scale(), point, rows, columns, sums);
    finish(kb, matmul_.anchor, point, rows, columns, sums, kMatrixSide);
  }

  Job& job_;
  const Contraction& matmul_;
  Slabs large_;
  Slabs small_;
  Traffic traffic_;  // of the large operand
  Span large_lines_;
  Span small_lines_;
  Span depth_;  // as the operands count it
  Expr slabs_per_stage_;
  Expr lines_per_task_;  // of the small operand
  Expr strips_per_task_;
  fusion::BufferId packed_ = 0;
};

// The large operand takes the side on which it is read in the order of its memory.
std::optional<Slabs> slabs_of(const Job& job, const Contraction& matmul, const Side& side) {
  const Traffic traffic(job.scalars, {matmul.large.element});
  const bool large_is_left = traffic.scatter(matmul.depth.index, kMatrixSide) <=
                             traffic.scatter(matmul.large.axis.index, kMatrixSide);
  return Slabs::of(job.scalars, side.element, matmul.depth,
                   large_is_left == (&side == &matmul.large));
}

}  // namespace

// With half a slab of rows, reading the large operand is the limit, and FMA does that no slower.
bool suits_slabs(const Job& job, const Contraction& matmul, Expr rows) {
  return job.target.has_matrix_unit && !sym::proves_lt(rows, kMatrixSide + 1) &&
         !sym::proves_lt(matmul.depth.extent, kLeastExtent) &&
         !sym::proves_lt(matmul.large.axis.extent, kLeastExtent) &&
         slabs_of(job, matmul, matmul.large) && slabs_of(job, matmul, matmul.small);
}

void schedule_slabs(Job& job, const Contraction& matmul) {
  SlabMatmul(job, matmul, slabs_of(job, matmul, matmul.large).value(),
             slabs_of(job, matmul, matmul.small).value())
      .schedule();
}

}  // namespace fw::lower::cpu
