// A matmul with a few rows. Nothing is packed: vectors run through the large operand in the order
// in which it lies in memory.
#include <functional>
#include <vector>

#include "lower/cpu/block.h"
#include "lower/cpu/contraction.h"
#include "lower/cpu/prefetch.h"
#include "lower/cpu/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kDotsPerTask = 32;
// Long runs of a line suit the memory, but a narrow result should still make a few tasks.
constexpr int64_t kMostColumnsPerTask = 1024;
constexpr int64_t kLeastTasks = 8;
constexpr int kStepsPerPass = 8;

// Prefetches a block of the large operand: its first step and their count, then likewise for
// columns.
using Ahead = std::function<void(Expr, int, Expr, int)>;

Value read(Emitter& kb, const Side& side, const Point& point, Expr place) {
  Point element = point.with(side.axis.index, place);
  return kb.value(side.element, element);
}

// The last row repeats to fill the count that the code is written for.
Value read_small(Emitter& kb, const Side& side, const Point& point, int row) {
  return read(kb, side, point, row == 0 ? 0 : sym::min(row, side.axis.extent - 1));
}

// Vectors along the contraction, for several dot products at a time.
void dot_products(Emitter& kb, const Contraction& matmul, const Point& point, int rows,
                  const Span& columns, const Block& block, const Ahead& fetch) {
  const int streams = rows <= 2 ? 4 : 2;
  const int width = matmul.width * (rows == 1 ? 2 : 1);
  const Value zero = splat(kb.constant(matmul.dtype, 0), width);
  kb.loop(columns.pieces(streams), [&](Expr group) {
    const std::vector<kernel::Variable> sums = kb.variables(rows * streams, zero);

    for_vectors(kb, matmul.depth.extent, width, [&](Expr k, const Lanes& lanes) {
      const Point at = point.along(matmul.depth.index, k, lanes);
      const auto active = kb.mask(lanes);
      fetch(k, width, columns.first + (group + 1) * streams, streams);
      Values small;
      for (int i = 0; i < rows; ++i) small.push_back(read_small(kb, matmul.small, at, i));
      for (int j = 0; j < streams; ++j) {
        const Expr column = columns.first + sym::min(group * streams + j, columns.count - 1);
        const Value large = read(kb, matmul.large, at, column);
        for (int i = 0; i < rows; ++i) {
          const Value before = kb.get(sums[i * streams + j]);
          const Value after = mul_add(small[i], large, before);
          kb.set(sums[i * streams + j], active ? select(*active, after, before) : after);
        }
      }
    });
    for (int i = 0; i < rows * streams; ++i) {
      const Value total = fold_lanes(kb.get(sums[i]), [](Value a, Value b) { return a + b; });
      kb.store(block.at(i / streams, group * streams + i % streams), total);
    }
  });
}

// Vectors along the result: each step of the contraction adds a multiple of one line to each row.
void scaled_lines(Emitter& kb, const Contraction& matmul, const Point& point, int rows,
                  const Span& columns, const Block& block, const Ahead& fetch) {
  const int width = matmul.width * (rows == 1 ? 2 : 1);
  const auto add_lines = [&](Expr first, int steps) {
    for_vectors(kb, columns.count, width, [&](Expr j, const Lanes& lanes) {
      fetch(first + kStepsPerPass, steps, columns.first + j, width);
      Values sums;
      for (int i = 0; i < rows; ++i) sums.push_back(kb.load_vector(block.at(i, j), width));
      for (int step = 0; step < steps; ++step) {
        const Point at = point.with(matmul.depth.index, first + step);
        Point line = at.along(columns.axis, columns.first + j, lanes);
        const Value large = kb.value(matmul.large.element, line);
        for (int i = 0; i < rows; ++i)
          sums[i] = mul_add(read_small(kb, matmul.small, at, i), large, sums[i]);
      }
      for (int i = 0; i < rows; ++i) kb.store_vector(block.at(i, j), sums[i]);
    });
  };
  clear(kb, block, rows, matmul.width);
  const Expr passes = matmul.depth.extent / kStepsPerPass;
  kb.loop(passes, [&](Expr pass) { add_lines(pass * kStepsPerPass, kStepsPerPass); });
  kb.loop(matmul.depth.extent % kStepsPerPass,
          [&](Expr k) { add_lines(passes * kStepsPerPass + k, 1); });
}

}  // namespace

void schedule_few_rows(Job& job, Contraction matmul, int most_rows) {
  const Traffic large(job.scalars, {matmul.large.element});
  const bool dots = large.scatter(matmul.depth.index, matmul.width) <=
                        large.scatter(matmul.large.axis.index, matmul.width) ||
                    matmul.large.axis.extent == 1;
  const Expr share = sym::round_up(sym::max(matmul.large.axis.extent / kLeastTasks, 1),
                                   job.target.cache_line_bytes);
  const Expr length = dots ? kDotsPerTask : sym::min(share, kMostColumnsPerTask);
  const Span all_columns = Span::whole(matmul.large.axis);
  const Expr row_index = matmul.small.axis.index;
  if (most_rows == 1) matmul.small.axis = {0, 1};
  Span rows = Span::whole(matmul.small.axis);
  rows.capacity = most_rows;

  job.add_launch([&](Emitter& kb) {
    const Task task = batched_task(kb, matmul.batch, {all_columns.pieces(length)});
    const Span columns = all_columns.piece(task.place[0], length);
    const Point point = task.point.with(row_index, 0);
    const Block sums = scratch_block(kb, matmul.dtype, most_rows, length, matmul.width);
    const auto fetch = [&](Expr step, int steps, Expr column, int count) {
      prefetch(kb, large, point, {matmul.depth.index, step, steps, steps},
               {columns.axis, column, count, count}, {0, 1}, job.target.cache_line_bytes);
    };
    (dots ? dot_products : scaled_lines)(kb, matmul, point, most_rows, columns, sums, fetch);
    finish(kb, matmul.anchor, point, rows, columns, sums, matmul.width);
  });
}

}  // namespace fw::lower::cpu
