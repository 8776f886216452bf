// GEMM on AMX. See amx.h for how that keeps float32's precision.
//
// A launch of its own packs the small operand into micropanels. The large one, usually a weight, is
// converted on the fly, frozen or not. A task takes a few *strips* of it, each of 32 lines:
//
//   for each block of the depth, and each strip:    the strip's micropanels sit in L1
//     for each 32 lines of the small operand:       the sums sit in the unit's registers
//   for each strip: the epilogue
//
// Each pass of the outer loop is a *stage* of a software pipeline with two buffers in L1. The
// vector units convert stage k + 1 while AMX multiplies stage k:
//
//                    time -->
//   prefetch to L2   | stage 2  | stage 3  | stage 4  |
//   vectors          | stage 1  | stage 2  | stage 3  |    weight -> buffer (k + 1) % 2
//   AMX              | stage 0  | stage 1  | stage 2  |    buffer k % 2 x small operand -> sums
//
// A task's first stage, and ragged micropanels, are converted just before they are multiplied.
#include <algorithm>

#include "base/format.h"
#include "lower/cpu/amx.h"
#include "lower/cpu/contraction.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/subnormals.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

using kernel::kMatrixSide;

// With less depth, or fewer lines, filling the micropanels takes longer than the unit saves.
constexpr int64_t kLeastExtent = 64;
constexpr int64_t kMostLinesPerTask = 256;
constexpr int64_t kMicropanelsPerPackingTask = 8;
constexpr int64_t kEnoughTasks = 8;
// The products of the lowest limbs vanish beside a large sum, and all to one side. So a sum starts
// afresh after a *run* of this many blocks, of some 128 steps each.
constexpr int64_t kBlocksPerRun = 8;
// The strips in one task, if that leaves enough tasks.
constexpr int64_t kLeastStrips = 4;
constexpr int64_t kMostStrips = 6;

class AmxMatmul {
 public:
  AmxMatmul(Job& job, const Contraction& matmul, const AmxOperand& large, const AmxOperand& small)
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
    micropanels_per_stage_ = balanced_length(micropanels(), in_l1, 1);
    lines_per_task_ = balanced_length(small_lines_.count, kMostLinesPerTask, kMicropanelLines);

    // More strips share each fetch of the small operand, which counts once that outgrows L2.
    const Expr bytes =
        lines_per_task_ / kMicropanelLines * micropanels() * small.words() * size_of(DType::I32);
    const Expr most = sym::min(kLeastStrips + bytes / (job.target.l2_bytes / 2), kMostStrips);
    const Expr all =
        batches() * small_lines_.pieces(lines_per_task_) * large_lines_.pieces(kMicropanelLines);
    strips_per_task_ = sym::max(sym::min(all / kEnoughTasks, most), 1);
  }

  void schedule() {
    const Expr words =
        batches() * small_lines_.pieces(kMicropanelLines) * micropanels() * small_.words();
    packed_ = job_.pack_operand(
        matmul_.small_is_left ? 0 : 1,
        fmt::format("micropanels {} {}", small_.is_left(), small_.limbs()), DType::I32, words,
        [&](Emitter& kb, fusion::BufferId packed) { emit_packing(kb, packed); });
    job_.add_launch([&](Emitter& kb) { emit_product(kb); },
                    large_.source().vnni
                        ? "AMX bytes"
                        : fmt::format("AMX bf16 x {}", std::max(large_.limbs(), small_.limbs())));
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
    return large_.source().vnni ? large_.source().vnni->steps() : 1;
  }
  [[nodiscard]] Expr batches() const { return sym::product(extents_of(matmul_.batch)); }
  [[nodiscard]] Expr micropanels() const { return depth_.pieces(large_.depth()); }
  [[nodiscard]] Expr blocks() const {
    return sym::max(sym::ceil_div(micropanels(), micropanels_per_stage_), 1);
  }

  Pointer packed_micropanel(Emitter& kb, fusion::BufferId packed, Expr batch, Expr group,
                            Expr micropanel) const {
    const Expr run = batch * small_lines_.pieces(kMicropanelLines) + group;
    return kb.buffer(packed, DType::I32) + (run * micropanels() + micropanel) * small_.words();
  }

  void emit_packing(Emitter& kb, fusion::BufferId packed) const {
    const Span all = Span::whole({0, micropanels()});
    const Task task = batched_task(
        kb, matmul_.batch,
        {small_lines_.pieces(kMicropanelLines), all.pieces(kMicropanelsPerPackingTask)});
    const Span own = all.piece(task.place[1], kMicropanelsPerPackingTask);
    kb.loop(own.count, [&](Expr i) {
      small_.fill(kb, task.point, small_lines_.piece(task.place[0], kMicropanelLines),
                  depth_.piece(own.first + i, small_.depth()),
                  packed_micropanel(kb, packed, task.batch, task.place[0], own.first + i));
    });
  }

  // Consecutive tasks take neighbouring strips.
  Part own_part(Emitter& kb) const {
    const Expr length = strips_per_task_ * kMicropanelLines;
    const Task task = batched_task(
        kb, matmul_.batch, {small_lines_.pieces(lines_per_task_), large_lines_.pieces(length)});
    const Span small_lines = small_lines_.piece(task.place[0], lines_per_task_);
    const Span large_lines = large_lines_.piece(task.place[1], length);
    const Expr strips = large_lines.pieces(kMicropanelLines);
    return {task,   small_lines,      large_lines, small_lines.pieces(kMicropanelLines),
            strips, strips * blocks()};
  }

  // After a task's last stage comes the next task's first.
  Stage stage_at(Emitter& kb, const Part& part, Expr number) const {
    const Expr block = kb.bind(kb.index(number / part.strips % blocks()), blocks());
    const Expr strip = kb.bind(kb.index(number % part.strips), strips_per_task_);
    Span lines = part.large_lines.piece(strip, kMicropanelLines);
    if (!sym::proves_lt(number, part.stages))
      lines.first = lines.first + number / part.stages * strips_per_task_ * kMicropanelLines;
    return {block, strip, lines, depth_.piece(block, micropanels_per_stage_ * large_.depth())};
  }

  // How many of `stage`'s micropanels are converted during the stage before. Only whole ones are.
  Expr filled_ahead(Emitter& kb, const Part& part, const Stage& before, const Stage& stage,
                    Expr number) const {
    const Expr whole =
        sym::min(stage.steps.count / large_.depth(), before.steps.pieces(large_.depth()));
    const Value can = (kb.index(number) < kb.index(part.stages)) &
                      (kb.index(stage.lines.count) >= kMicropanelLines);
    return kb.bind(select(~can, 0, kb.index(whole)), micropanels_per_stage_ + 1);
  }

  // Scratch memory for the sums of each strip and group. A block has a row for each line of the
  // left operand.
  std::function<Block(Expr strip, Expr group)> blocks_of_sums(Emitter& kb) const {
    const Pointer all =
        kb.scratch(matmul_.dtype, strips_per_task_ * lines_per_task_ * kMicropanelLines);
    return [=, this](Expr strip, Expr group) {
      return Block{all + (strip * lines_per_task_ + group * kMicropanelLines) * kMicropanelLines,
                   kMicropanelLines};
    };
  }

  static void add_block(Emitter& kb, const Block& from, const Block& to) {
    kb.loop(kMicropanelLines, [&](Expr i) {
      kb.store_vector(to.at(i, 0), kb.load_vector(to.at(i, 0), kMicropanelLines) +
                                       kb.load_vector(from.at(i, 0), kMicropanelLines));
    });
  }

  // Saves the sums if a new run begins with this block.
  static void keep_run(Emitter& kb, Expr block, const Block& sums, const Block& earlier) {
    kb.when_less(block % kBlocksPerRun, 1, [&] {
      kb.when_less(block, 1, [&] { clear(kb, earlier, kMicropanelLines, kMatrixSide); });
      kb.when_less(0, block, [&] { add_block(kb, sums, earlier); });
    });
  }

  // Converts `next`, and prefetches `after_next`, while AMX multiplies the stage before them.
  struct Lookahead {
    Stage next;
    Stage after_next;
    Expr micropanels;  // of `next`, that can be converted ahead
    Pointer buffer;    // for those
  };

  // One share of the lookahead for one micropanel. The shares of all groups together cover it.
  void look_ahead(Emitter& kb, const Part& part, const Lookahead& ahead, Expr micropanel,
                  Expr share) const {
    const auto first_vector = [&](Expr of_share) {
      const Expr vector = of_share * (kMicropanelVectors / kSharesPerMicropanel) / part.groups;
      return kb.bind(kb.index(vector), kMicropanelVectors + 1);
    };
    const Expr first = first_vector(share);
    kb.loop(first_vector(share + 1) - first, [&](Expr i) {
      fetch(kb, part.task.point, ahead.after_next, micropanel, first + i);
      kb.when_less(micropanel, ahead.micropanels, [&] {
        large_.fill_vector(kb, part.task.point, ahead.next.lines,
                           ahead.next.steps.piece(micropanel, large_.depth()), first + i,
                           ahead.buffer + micropanel * large_.words());
      });
    });
  }

  // Converts the micropanels of a stage that the lookahead has left.
  void convert_rest(Emitter& kb, const Part& part, const Stage& stage, Expr done,
                    const Pointer& buffer) const {
    kb.loop(stage.steps.pieces(large_.depth()) - done, [&](Expr i) {
      large_.fill(kb, part.task.point, stage.lines, stage.steps.piece(done + i, large_.depth()),
                  buffer + (done + i) * large_.words());
    });
  }

  AmxProduct product_of(Emitter& kb, const Part& part, const Stage& stage, const Pointer& buffer,
                        Expr group) const {
    const Span lines = part.small_lines.piece(group, kMicropanelLines);
    const Pointer packed =
        packed_micropanel(kb, packed_, part.task.batch, lines.first / kMicropanelLines,
                          stage.block * micropanels_per_stage_);
    return {.resident = {&large_, buffer, stage.lines.count},
            .streamed = {&small_, packed, lines.count},
            .micropanels = stage.steps.pieces(large_.depth())};
  }

  void emit_product(Emitter& kb) const {
    const Part part = own_part(kb);
    const auto sums = blocks_of_sums(kb);
    const bool has_runs = matmul_.dtype == DType::F32 && !sym::proves_le(blocks(), kBlocksPerRun);
    const auto earlier_runs = has_runs ? blocks_of_sums(kb) : sums;
    const Expr buffer_words = micropanels_per_stage_ * large_.words();
    const Pointer buffers = kb.scratch(DType::I32, 2 * buffer_words);
    const auto buffer = [&](Expr number) { return buffers + number % 2 * buffer_words; };

    const kernel::Variable converted = kb.variable(kb.index(0));
    kernel::Matrices::with(kb, [&](const kernel::Matrices& unit) {
      kb.loop(part.stages, [&](Expr number) {
        const Stage stage = stage_at(kb, part, number);
        const Expr done = kb.bind(kb.get(converted), micropanels_per_stage_ + 1);
        convert_rest(kb, part, stage, done, buffer(number));

        const Stage next = stage_at(kb, part, number + 1);
        const Lookahead ahead{next, stage_at(kb, part, number + 2),
                              filled_ahead(kb, part, stage, next, number + 1), buffer(number + 1)};
        kb.set(converted, kb.index(ahead.micropanels));
        kb.loop(part.groups, [&](Expr group) {
          AmxProduct product = product_of(kb, part, stage, buffer(number), group);
          product.overlapped_work = [&](Expr micropanel, int share) {
            look_ahead(kb, part, ahead, micropanel, group * kSharesPerMicropanel + share);
          };
          const Block own = sums(stage.strip, group);
          if (has_runs) keep_run(kb, stage.block, own, earlier_runs(stage.strip, group));
          multiply_on_amx(kb, unit, product, own,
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
        finish_block(kb, part.task.point, part.large_lines.piece(strip, kMicropanelLines),
                     part.small_lines.piece(group, kMicropanelLines), sums(strip, group));
      });
    });
  }

  // Prefetches one vector's share of a micropanel.
  void fetch(Emitter& kb, const Point& point, const Stage& stage, Expr micropanel,
             Expr vector) const {
    const int length = large_.depth() * steps_per_word();
    const Span steps{depth_.axis, stage.steps.first * steps_per_word() + micropanel * length,
                     length, length};
    const Span lines{stage.lines.axis, stage.lines.first, kMicropanelLines, kMicropanelLines};
    prefetch(kb, traffic_, point, steps, lines, {vector, kMicropanelVectors},
             job_.target.cache_line_bytes);
  }

  void finish_block(Emitter& kb, const Point& point, const Span& large_lines,
                    const Span& small_lines, const Block& sums) const {
    const Span& rows = large_.is_left() ? large_lines : small_lines;
    const Span& columns = large_.is_left() ? small_lines : large_lines;
    if (matmul_.dtype == DType::F32)
      unscale(kb, matmul_, large_.scale() * small_.scale(), point, rows, columns, sums);
    run_epilogue(kb, matmul_.anchor, point, rows, columns, sums, kMatrixSide);
  }

  Job& job_;
  const Contraction& matmul_;
  AmxOperand large_;
  AmxOperand small_;
  Traffic traffic_;  // of the large operand
  Span large_lines_;
  Span small_lines_;
  Span depth_;  // as the operands count it
  Expr micropanels_per_stage_;
  Expr lines_per_task_;  // of the small operand
  Expr strips_per_task_;
  fusion::BufferId packed_ = 0;
};

// The large operand takes the side on which it is read in the order of its memory.
std::optional<AmxOperand> amx_operand(const Job& job, const Contraction& matmul, const Side& side) {
  const Traffic traffic(job.scalars, {matmul.large.element});
  const bool is_packed =
      find_packed_weight(job.scalars, matmul.large.element, matmul.depth, matmul.large.axis)
          .has_value();
  const bool large_is_left =
      !is_packed && traffic.gather_cost(matmul.depth.index, kMatrixSide) <=
                        traffic.gather_cost(matmul.large.axis.index, kMatrixSide);
  return AmxOperand::of(job.scalars, side.element, matmul.depth,
                        large_is_left == (&side == &matmul.large), matmul.bits);
}

}  // namespace

// Up to 16 rows, reading the large operand is the limit, and FMA does that no slower.
bool suits_amx(const Job& job, const Contraction& matmul, Expr rows) {
  return job.target.has_matrix_unit && !sym::proves_lt(rows, kMatrixSide + 1) &&
         !sym::proves_lt(matmul.depth.extent, kLeastExtent) &&
         !sym::proves_lt(matmul.large.axis.extent, kLeastExtent) &&
         amx_operand(job, matmul, matmul.large) && amx_operand(job, matmul, matmul.small);
}

void schedule_amx(Job& job, const Contraction& matmul) {
  AmxMatmul(job, matmul, amx_operand(job, matmul, matmul.large).value(),
            amx_operand(job, matmul, matmul.small).value())
      .schedule();
}

}  // namespace fw::lower::cpu
