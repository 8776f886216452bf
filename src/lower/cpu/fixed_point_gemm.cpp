// A GEMM on operands in block fixed point (graph/fixed_point.h). The microkernel multiplies one
// group of their codes at a time, and its integer sums are scaled into float32 sums. The rows'
// spikes are then multiplied in float32, which reads only their own lines of the float weight.
//
// Rounding to codes errs in proportion to the operands' norms, whereas a float errs in proportion
// to each element. So the results are checked: where most of a row's 16 neighbours are small beside
// that error, or one is not finite, they are computed again from the floats. No row depends on
// another.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "graph/fixed_point.h"
#include "lower/cpu/fixed_point.h"
#include "lower/cpu/gemm.h"
#include "lower/cpu/plain_sums.h"
#include "lower/cpu/prefetch.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

constexpr int kNeighbours = 16;
// Rows that share their loads of the weight. With AVX2, their sums take 12 registers.
constexpr int kRepairedTogether = 3;

// The usual error of a group's sum, in units of the two steps: each code is off by up to a half,
// and a step is a power of two, which leaves the norms at about 0.7 of the largest.
const double kUsualError = 0.7 * graph::kLargestCodeNorm * std::sqrt(2.0 / 12);

class FixedPointGemm {
 public:
  FixedPointGemm(Job& job, const FixedPoint& form, const RowSummaries& rows,
                 const Blocking& blocking)
      : job_(job),
        form_(form),
        exact_(form.exact),
        rows_(rows),
        gemm_(job, form.codes, blocking, graph::kLeftCodes),
        panel_width_(blocking.panel_width),
        neighbours_(std::min(kNeighbours, panel_width_)) {}

  void schedule() const {
    job_.add_launch([&](Emitter& kb) { emit(kb); }, gemm_.arithmetic());
  }

 private:
  using Part = Gemm::Part;

  // What their steps say about some neighbouring columns.
  struct Columns {
    Value bars;  // their part in the size that results must reach to be trusted
    Value has_holes;
    Value lacks_form;
  };

  void emit(Emitter& kb) const {
    const Part part = gemm_.start_task(kb, F32);
    const Pointer useful = useful_rows(kb, part);
    const Value has_spikes = fetch_spikes_weights(kb, part);
    kb.loop(gemm_.blocks(), [&](Expr group) {
      gemm_.multiply_block(kb, part, group, [&](Product& product, Expr panel) {
        product.rows = kb.bind(kb.load(useful + panel), part.rows.capacity + 1);
        product.scale = scaler(kb, part, part.columns.piece(panel, panel_width_), group);
      });
    });
    gemm_.finish_task(kb, part, [&](const Span& panel, const Block& sums) {
      for_neighbours(kb, panel, [&](const Span& columns) {
        const Block own{sums.at(0, columns.first - panel.first), sums.pitch};
        kb.when(has_spikes, [&] { add_spikes(kb, part, columns, own); });
        repair(kb, part, columns, own);
      });
    });
  }

  void for_neighbours(Emitter& kb, const Span& panel,
                      const std::function<void(const Span&)>& body) const {
    kb.loop(panel.pieces(neighbours_), [&](Expr number) {
      Span columns = panel.piece(number, neighbours_);
      if (exact_.large.axis.extent % neighbours_ == 0) columns.count = neighbours_;
      body(columns);
    });
  }

  Value among(Emitter& kb, const Span& columns, Value lanes) const {
    const auto active = kb.mask({neighbours_, columns.count});
    return active ? lanes & *active : lanes;
  }

  Value bar(Emitter& kb, const Part& part, Expr row) const {
    return rows_.bar(kb, part.task.batch, part.rows.first + row);
  }

  Columns summarize(Emitter& kb, const Part& part, const Span& columns) const {
    const auto total = kb.variable(splat(kb.constant(F32, 0), neighbours_));
    const auto lowest = kb.variable(splat(kb.constant(F32, 0), neighbours_));
    kb.loop(form_.groups.extent, [&](Expr group) {
      const Value steps = column_steps(kb, part.task.point, columns, 0, neighbours_, group);
      kb.set(total, kb.get(total) + abs(steps));
      kb.set(lowest, select(steps < 0, steps, kb.get(lowest)));
    });
    // For steps of 1. On noise, half of the results are 3,000 times the error.
    const double least_result = std::ldexp(kUsualError, exact_.bits - 2);
    const Value bars = kb.get(total) * (kb.constant(F32, least_result) /
                                        convert(kb.index(form_.groups.extent), F32));
    return {bars, any(among(kb, columns, kb.get(lowest) < 0)),
            any(among(kb, columns, is_nan(bars)))};
  }

  // For each panel, how many rows to multiply. `repair` computes all the results of any later ones.
  Pointer useful_rows(Emitter& kb, const Part& part) const {
    const auto with_form = kb.variable(kb.index(0));
    const auto narrow = kb.variable(kb.index(0));
    kb.loop(part.rows.count, [&](Expr i) {
      const Value own = bar(kb, part, i);
      kb.set(with_form, select(is_nan(own), kb.get(with_form), kb.index(i + 1)));
      kb.set(narrow, select(own >= 0, kb.index(i + 1), kb.get(narrow)));
    });
    const Pointer counts = kb.scratch(I64, sym::ceil_div(part.columns.capacity, panel_width_));
    kb.loop(part.panels, [&](Expr panel) {
      const auto most = kb.variable(kb.index(0));
      for_neighbours(kb, part.columns.piece(panel, panel_width_), [&](const Span& columns) {
        const Columns these = summarize(kb, part, columns);
        const Value rows = select(these.has_holes, kb.get(narrow), kb.get(with_form));
        kb.set(most, select(these.lacks_form | (rows < kb.get(most)), kb.get(most), rows));
      });
      kb.store(counts + panel, kb.get(most));
    });
    return counts;
  }

  // Idle lanes get any value.
  Value column_steps(Emitter& kb, const Point& point, const Span& columns, Expr first, int width,
                     Expr group) const {
    const Point corner = point.with(form_.groups.index, group);
    if (exact_.large.axis.extent % width == 0) {
      Point place = corner.along(columns.axis, columns.first + first, {width});
      return splat(kb.value(form_.column_step, place), width);
    }
    const auto steps = kb.variable(splat(kb.constant(F32, 0), width));
    for_vectors(kb, sym::min(columns.count - first, width), width,
                [&](Expr /*0*/, const Lanes& lanes) {
                  Point place = corner.along(columns.axis, columns.first + first, lanes);
                  kb.set(steps, kb.value(form_.column_step, place));
                });
    return kb.get(steps);
  }

  // Turns the microkernel's sums for one group into floats.
  Product::Scaler scaler(Emitter& kb, const Part& part, const Span& columns, Expr group) const {
    const Point& point = part.task.point;
    const Span& rows = part.rows;
    const int width = exact_.width;
    const Pointer steps = kb.scratch(F32, sym::round_up(columns.capacity, width));
    kb.loop(columns.pieces(width), [&](Expr i) {
      kb.store_vector(steps + i * width,
                      abs(column_steps(kb, point, columns, i * width, width, group)));
    });
    return [=, this, &kb](Expr row, Expr column, Value sums, std::optional<Value> before) {
      Point place = point.with(rows.axis, rows.first + sym::min(row, rows.count - 1))
                        .with(form_.groups.index, group);
      // One step at a time, since their product could underflow.
      const Value partly = convert(sums, F32) * abs(kb.value(form_.row_step, place));
      const Value step = kb.load_vector(steps + column, width);
      return before ? mul_add(partly, step, *before) : partly * step;
    };
  }

  // Only the last neighbours of an odd width need masks.
  void with_lanes(Emitter& kb, const Span& columns,
                  const std::function<void(const Lanes&)>& body) const {
    kb.when_less(neighbours_ - 1, columns.count, [&] { body({neighbours_}); });
    kb.when_less(columns.count, neighbours_, [&] { body({neighbours_, columns.count}); });
  }

  // Returns whether there are any. The prefetches have the whole product's time to arrive.
  Value fetch_spikes_weights(Emitter& kb, const Part& part) const {
    const Traffic weight(kb.scalars(), {exact_.large.element});
    const auto total = kb.variable(kb.index(0));
    kb.loop(part.rows.count, [&](Expr i) {
      const Expr row = part.rows.first + i;
      kb.set(total, kb.get(total) + kb.index(rows_.spike_count(kb, part.task.batch, row)));
      rows_.for_spikes(kb, part.task.batch, row, [&](Expr step, Value /*spike*/) {
        prefetch(kb, weight, part.task.point, part.columns, {exact_.depth.index, step, 1, 1},
                 {0, 1}, job_.target.cache_line_bytes);
      });
    });
    return kb.get(total) > 0;
  }

  void add_spikes(Emitter& kb, const Part& part, const Span& columns, const Block& sums) const {
    with_lanes(kb, columns, [&](const Lanes& lanes) {
      const Point point = part.task.point.along(columns.axis, columns.first, lanes);
      kb.loop(part.rows.count, [&](Expr i) {
        const auto sum = kb.variable(kb.load_vector(sums.at(i, 0), neighbours_));
        rows_.for_spikes(kb, part.task.batch, part.rows.first + i, [&](Expr step, Value spike) {
          Point place = point.with(exact_.depth.index, step);
          kb.set(sum, mul_add(kb.value(exact_.large.element, place), spike, kb.get(sum)));
        });
        kb.store_vector(sums.at(i, 0), kb.get(sum));
      });
    });
  }

  // Lists the rows whose results cannot be trusted, and returns their number.
  Expr find_doubtful(Emitter& kb, const Part& part, const Span& columns, const Block& sums,
                     const Pointer& list) const {
    const Columns these = summarize(kb, part, columns);
    const auto found = kb.variable(kb.index(0));
    kb.loop(part.rows.count, [&](Expr i) {
      const Value of_row = bar(kb, part, i);
      const Value size = abs(kb.load_vector(sums.at(i, 0), neighbours_));
      const Value is_small = among(kb, columns, size < these.bars * abs(of_row));
      const Value is_lost = among(kb, columns, ~(size <= std::numeric_limits<float>::max()));
      const Value is_unfit = is_nan(of_row) | these.lacks_form | ((of_row < 0) & these.has_holes);
      kb.rarely((count(is_small) > kb.index(columns.count / 2)) | any(is_lost) | is_unfit, [&] {
        kb.store(list + kb.bind(kb.get(found), part.rows.capacity), kb.index(i));
        kb.set(found, kb.get(found) + 1);
      });
    });
    return kb.bind(kb.get(found), part.rows.capacity + 1);
  }

  // The last row repeats to fill its tile.
  void repair(Emitter& kb, const Part& part, const Span& columns, const Block& sums) const {
    const Span& rows = part.rows;
    const Pointer doubtful = kb.scratch(I64, rows.capacity);
    const Expr total = find_doubtful(kb, part, columns, sums, doubtful);
    kb.loop(sym::ceil_div(total, kRepairedTogether), [&](Expr tile) {
      std::vector<PlainLine> lines;
      for (int j = 0; j < kRepairedTogether; ++j) {
        const Expr place = sym::min(tile * kRepairedTogether + j, total - 1);
        const Expr i = kb.bind(kb.load(doubtful + place), rows.capacity);
        lines.push_back({part.task.point.with(rows.axis, rows.first + i), sums.at(i, 0)});
      }
      with_lanes(kb, columns, [&](const Lanes& lanes) {
        plain_sums(kb, exact_, lines, columns.axis, columns.first, lanes);
      });
    });
  }

  Job& job_;
  const FixedPoint& form_;
  const Contraction& exact_;
  const RowSummaries& rows_;
  Gemm gemm_;
  int panel_width_;
  int neighbours_;
};

}  // namespace

void schedule_fixed_point_gemm(Job& job, const Contraction& exact, Expr rows) {
  const FixedPoint form(job, exact);
  const RowSummaries summaries(job, form);
  const Contraction& codes = form.codes;
  const auto weight =
      find_packed_weight(job.scalars, codes.large.element, codes.depth, codes.large.axis);
  const auto schedule = [&](target::Tile tile) {
    const Blocking blocking = fixed_point_blocking(job, codes, form.group_length, weight, tile);
    FixedPointGemm(job, form, summaries, blocking).schedule();
  };
  weight ? for_tiles_of_packed(job, codes, *weight, rows, schedule)
         : schedule(tile_for_panels(job, codes));
}

}  // namespace fw::lower::cpu
