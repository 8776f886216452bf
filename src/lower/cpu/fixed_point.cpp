#include "lower/cpu/fixed_point.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "graph/fixed_point.h"
#include "lower/cpu/plain_sums.h"

namespace fw::lower::cpu {
namespace {

constexpr int kNeighbours = 16;
// Rows that share their loads of the weight. With AVX2, their sums take 12 registers.
constexpr int kRepairedTogether = 3;

// The usual error of a group's sum, in units of the two steps: each code is off by up to a half,
// and a step is a power of two, which leaves the norms at about 0.7 of the largest.
const double kUsualError = 0.7 * graph::kLargestCodeNorm * std::sqrt(2.0 / 12);

}  // namespace

std::optional<FixedPoint> FixedPoint::of(Job& job, const Contraction& exact) {
  const graph::Node& node = job.graph[job.group.anchor.value()];
  if (node.operands.size() != graph::kFixedPointOperands) return std::nullopt;
  const graph::Shape& codes = job.graph[node.operands[graph::kLeftCodes]].type.shape;
  const graph::Shape& steps = job.graph[node.operands[graph::kLeftCodes + 1]].type.shape;

  FixedPoint form;
  // The pass multiplies the rows by an indicator, unless the codes are for all sizes.
  const Expr lines = codes[codes.size() - 2];
  form.is_used_ =
      lines == node.type.shape[codes.size() - 2] ? sym::Condition(true) : less(0, lines);
  if (form.is_used_.is(false)) return std::nullopt;
  form.exact_ = form.codes_ = exact;
  form.groups_ = fusion::make_axis("group", steps.back());
  form.group_length_ = (codes.back() / steps.back()).constant().value();
  const Axis depth = form.codes_.depth = fusion::make_axis("code", codes.back());
  form.codes_.dtype = DType::I32;
  form.codes_.small.element = job.matrix_operand(graph::kLeftCodes, exact.small.axis, depth);
  form.codes_.large.element = job.matrix_operand(graph::kRightCodes, exact.large.axis, depth);
  form.row_step_ = job.matrix_operand(graph::kLeftCodes + 1, exact.small.axis, form.groups_);
  form.column_step_ = job.matrix_operand(graph::kRightCodes + 1, exact.large.axis, form.groups_);
  // On noise, half of the results are 3,000 times the error.
  form.least_result_ = std::ldexp(kUsualError, static_cast<int>(node.attributes.number) - 2);
  return form;
}

// Idle lanes get any value.
Value FixedPoint::column_steps(Emitter& kb, const Point& point, const Span& columns, Expr first,
                               int width, Expr group) const {
  const Point corner = point.with(groups_.index, group);
  if (exact_.large.axis.extent % width == 0) {
    Point place = corner.along(columns.axis, columns.first + first, {width});
    return splat(kb.value(column_step_, place), width);
  }
  const auto steps = kb.variable(splat(kb.constant(DType::F32, 0), width));
  for_vectors(kb, sym::min(columns.count - first, width), width,
              [&](Expr /*0*/, const Lanes& lanes) {
                Point place = corner.along(columns.axis, columns.first + first, lanes);
                kb.set(steps, kb.value(column_step_, place));
              });
  return kb.get(steps);
}

Product::Scaler FixedPoint::scaler(Emitter& kb, const Point& point, const Span& rows,
                                   const Span& columns, Expr group) const {
  const int width = exact_.width;
  const Pointer steps = kb.scratch(DType::F32, sym::round_up(columns.capacity, width));
  kb.loop(columns.pieces(width), [&](Expr i) {
    kb.store_vector(steps + i * width,
                    abs(column_steps(kb, point, columns, i * width, width, group)));
  });
  return [=, this, &kb](Expr row, Expr column, Value sums, std::optional<Value> before) {
    Point place = point.with(rows.axis, rows.first + sym::min(row, rows.count - 1))
                      .with(groups_.index, group);
    // One step at a time, since their product could underflow.
    const Value partly = convert(sums, DType::F32) * abs(kb.value(row_step_, place));
    const Value step = kb.load_vector(steps + column, width);
    return before ? mul_add(partly, step, *before) : partly * step;
  };
}

// The groups' errors add up as their steps' squares do. The root of the largest step times their
// sum is close to that, and cannot overflow. A bar has the sign of its row's lowest step.
Pointer FixedPoint::row_bars(Emitter& kb, const Point& point, const Span& rows) const {
  const Pointer bars = kb.scratch(DType::F32, rows.capacity);
  kb.loop(rows.count, [&](Expr i) {
    const auto largest = kb.variable(kb.constant(DType::F32, 0));
    const auto total = kb.variable(kb.constant(DType::F32, 0));
    const auto sign = kb.variable(kb.constant(DType::F32, 1));
    kb.loop(groups_.extent, [&](Expr group) {
      Point place = point.with(rows.axis, rows.first + i).with(groups_.index, group);
      const Value step = abs(kb.value(row_step_, place));
      kb.set(sign, select(kb.value(row_step_, place) < 0, -1, kb.get(sign)));
      kb.set(largest, select(kb.get(largest) < step, step, kb.get(largest)));
      kb.set(total, kb.get(total) + step);
    });
    const auto root = [&](kernel::Variable x) { return apply(kernel::Op::Sqrt, {kb.get(x)}); };
    kb.store(bars + i,
             kb.get(sign) * (groups_.extent == 1 ? kb.get(total) : root(largest) * root(total)));
  });
  return bars;
}

Expr FixedPoint::useful_rows(Emitter& kb, const Span& rows, const Pointer& row_bars) {
  const auto end = kb.variable(kb.index(0));
  kb.loop(rows.count, [&](Expr i) {
    kb.set(end, select(is_nan(kb.load(row_bars + i)), kb.get(end), kb.index(i + 1)));
  });
  return kb.bind(kb.get(end), rows.capacity + 1);
}

void FixedPoint::repair(Emitter& kb, const Point& point, const Span& rows, const Span& columns,
                        const Pointer& row_bars, const Block& sums) const {
  const int width = std::min<int>(kNeighbours, static_cast<int>(sums.pitch.constant().value()));
  const bool is_whole = exact_.large.axis.extent % width == 0;
  kb.loop(columns.pieces(width), [&](Expr number) {
    const Expr first = number * width;
    const Lanes lanes{width, is_whole ? width : sym::min(columns.count - first, width)};
    const auto total = kb.variable(splat(kb.constant(DType::F32, 0), width));
    const auto lowest = kb.variable(splat(kb.constant(DType::F32, 0), width));
    kb.loop(groups_.extent, [&](Expr group) {
      const Value steps = column_steps(kb, point, columns, first, width, group);
      kb.set(total, kb.get(total) + abs(steps));
      kb.set(lowest, select(steps < 0, steps, kb.get(lowest)));
    });
    const Value bars = kb.get(total) * (kb.constant(DType::F32, least_result_) /
                                        convert(kb.index(groups_.extent), DType::F32));
    const auto own = [&, active = kb.mask(lanes)](Value x) { return active ? x & *active : x; };

    const Value has_holes = any(own(kb.get(lowest) < 0));

    const Pointer doubtful = kb.scratch(DType::I64, rows.capacity);
    const auto found = kb.variable(kb.index(0));
    kb.loop(rows.count, [&](Expr i) {
      const Value bar = kb.load(row_bars + i);
      const Value size = abs(kb.load_vector(sums.at(i, first), width));
      const Value is_small = own(size < bars * abs(bar));
      const Value is_lost = own(~(size <= std::numeric_limits<float>::max()));
      const Value is_unfit = is_nan(bar) | ((bar < 0) & has_holes);
      kb.rarely((count(is_small) > kb.index(lanes.active / 2)) | any(is_lost) | is_unfit, [&] {
        kb.store(doubtful + kb.bind(kb.get(found), rows.capacity), kb.index(i));
        kb.set(found, kb.get(found) + 1);
      });
    });

    // The last row repeats to fill its tile.
    const Expr total_rows = kb.bind(kb.get(found), rows.capacity + 1);
    kb.loop(sym::ceil_div(total_rows, kRepairedTogether), [&](Expr tile) {
      std::vector<PlainLine> lines;
      for (int j = 0; j < kRepairedTogether; ++j) {
        const Expr place = sym::min(tile * kRepairedTogether + j, total_rows - 1);
        const Expr i = kb.bind(kb.load(doubtful + place), rows.capacity);
        lines.push_back({point.with(rows.axis, rows.first + i), sums.at(i, first)});
      }
      const auto compute = [&](const Lanes& some) {
        plain_sums(kb, exact_, lines, columns.axis, columns.first + first, some);
      };
      kb.when_less(width - 1, lanes.active, [&] { compute({width}); });
      kb.when_less(lanes.active, width, [&] { compute(lanes); });
    });
  });
}

}  // namespace fw::lower::cpu
