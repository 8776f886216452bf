// GEMM, batched or not, with a multistage pipeline through shared memory. A thread block takes a
// square of the result through the depth:
//
//   for each piece of the depth:    the next few pieces are on their way to shared memory
//     sums += left tile @ right tile
//   the sums go through shared memory, so that the epilogue runs on whole vectors of the result
//
// An operand with a prologue, such as FP8 with its scales, is computed as its tile is filled.
#include <array>

#include "lower/cuda/hopper_gemm.h"
#include "lower/cuda/sums.h"

namespace fw::lower::cuda {
namespace {

struct Blocking {
  int side = 0;
  int steps = 0;   // in a piece of the depth
  int stages = 0;  // pieces that shared memory has room for
};

// The largest first. Each needs at most 80 KiB of shared memory, so two blocks fit on an A100's
// multiprocessor, and one on any other's. None has been tuned on a GPU.
constexpr auto kForTensorCores = std::to_array<Blocking>({{128, 32, 4}, {64, 64, 4}, {32, 64, 4}});
constexpr auto kForThreads = std::to_array<Blocking>({{128, 16, 3}, {64, 16, 3}, {32, 32, 3}});

class Matmul {
 public:
  explicit Matmul(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        batch_(job.group.axes.begin(), job.group.axes.end() - 2),
        rows_(job.group.axes[batch_.size()]),
        columns_(job.group.axes.back()),
        depth_(fusion::make_axis("depth", job.graph[node_.operands[0]].type.shape.back())),
        left_(job.scalars, job.matrix_operand(0, rows_, depth_), rows_, depth_),
        right_(job.scalars, job.matrix_operand(1, depth_, columns_), columns_, depth_),
        factors_(factor_type(job, node_.type.dtype, {left_.element, right_.element})) {}

  // Takes the largest square that is mostly filled, and gives each multiprocessor one.
  void schedule() {
    std::span<const Blocking> choices =
        takes_tensor_cores(factors_) ? kForTensorCores : kForThreads;
    if (size_of(factors_) == 8) choices = choices.subspan(1);  // for want of registers
    sym::Condition is_open = !schedule_hopper_gemm(job_, left_, right_);
    for (const Blocking& blocking : choices) {
      const Expr squares = sym::product(extents_of(batch_)) * sym::product(grid(blocking));
      const sym::Condition suits = &blocking == &choices.back()
                                       ? sym::Condition(true)
                                       : less_equal(job_.gpu.multiprocessors, squares) &
                                             less(blocking.side / 2, rows_.extent) &
                                             less(blocking.side / 2, columns_.extent);
      job_.only_if(is_open & suits,
                   [&] { job_.add_kernel([&](Emitter& kb) { emit(kb, blocking); }); });
      is_open = is_open & !suits;
    }
  }

 private:
  [[nodiscard]] std::vector<Expr> grid(const Blocking& blocking) const {
    return {sym::ceil_div(rows_.extent, blocking.side),
            sym::ceil_div(columns_.extent, blocking.side)};
  }

  void emit(Emitter& kb, const Blocking& b) const {
    const Task task = batched_task(kb, batch_, grid(b));
    const Expr thread = thread_number(kb);
    const Expr first_row = task.place[0] * b.side;
    const Expr first_column = task.place[1] * b.side;

    const Tile left = tile_for(left_, factors_, b.side, b.steps);
    const Tile right = tile_for(right_, factors_, b.side, b.steps);
    const Tile result{compute_type(factors_), b.side, b.side};
    const int stage_bytes = left.bytes() + right.bytes();
    const Pointer memory = kb.scratch(DType::U8, std::max(b.stages * stage_bytes, result.bytes()));
    const auto stage_of = [&](Expr piece) {
      const Expr offset = piece % b.stages * stage_bytes;
      return std::pair(left.placed(kb, memory, offset),
                       right.placed(kb, memory, offset + left.bytes()));
    };

    const Sums sums(kb, thread, factors_, b.side, b.side, Sums::Split::Quarters);
    const Expr pieces = sym::ceil_div(depth_.extent, b.steps);
    const int lead = b.stages - 1;
    // Round i fetches piece i, into the stage that the round before has multiplied.
    kb.loop(pieces + lead, [&](Expr round) {
      await_copies(kb, lead - 1);
      barrier(kb);
      kb.when_less(round, pieces, [&] {
        const auto [to_left, to_right] = stage_of(round);
        fill(kb, thread, to_left, left_, task.point, first_row, round * b.steps);
        fill(kb, thread, to_right, right_, task.point, first_column, round * b.steps);
      });
      end_copy_group(kb);
      kb.when_less(lead - 1, round, [&] {
        const auto [from_left, from_right] = stage_of(round + b.stages - lead);
        sums.add_product(from_left, from_right);
      });
    });

    const Tile results = result.placed(kb, memory);
    barrier(kb);
    sums.store(results);
    barrier(kb);
    run_epilogue(kb, thread, results, job_, task.point, first_row, first_column);
  }

  Job& job_;
  const graph::Node& node_;
  std::vector<Axis> batch_;
  Axis rows_;
  Axis columns_;
  Axis depth_;
  Factor left_;
  Factor right_;
  DType factors_;
};

}  // namespace

void schedule_matmul(Job& job) { Matmul(job).schedule(); }

}  // namespace fw::lower::cuda
