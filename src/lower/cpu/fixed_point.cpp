#include "lower/cpu/fixed_point.h"

#include <limits>

#include "graph/fixed_point.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

constexpr int64_t kRowsPerTask = 32;

// The words of a summary: the bar, the number of spikes, and then each one's place and value.
constexpr int kCountWord = 1;
Expr spike_word(Expr number) { return number * 2 + 2; }

const graph::Shape& shape_of(const Job& job, size_t operand) {
  return job.graph[job.graph[job.group.anchor.value()].operands[operand]].type.shape;
}

}  // namespace

// The pass multiplies the rows by an indicator, unless the codes are for all sizes.
sym::Condition uses_fixed_point(const Job& job) {
  if (job.graph[job.group.anchor.value()].operands.size() != graph::kFixedPointOperands)
    return sym::Condition(false);
  const Expr lines = shape_of(job, graph::kLeftCodes).end()[-2];
  return lines == shape_of(job, 0).end()[-2] ? sym::Condition(true) : less(0, lines);
}

FixedPoint::FixedPoint(Job& job, const Contraction& matmul)
    : exact(matmul),
      codes(matmul),
      groups(fusion::make_axis("group", shape_of(job, graph::kLeftCodes + 1).back())) {
  codes.depth = fusion::make_axis("code", shape_of(job, graph::kLeftCodes).back());
  codes.dtype = I32;
  codes.small.element = job.matrix_operand(graph::kLeftCodes, exact.small.axis, codes.depth);
  codes.large.element = job.matrix_operand(graph::kRightCodes, exact.large.axis, codes.depth);
  group_length = (codes.depth.extent / groups.extent).constant().value();
  row_step = job.matrix_operand(graph::kLeftCodes + 1, exact.small.axis, groups);
  column_step = job.matrix_operand(graph::kRightCodes + 1, exact.large.axis, groups);
  least_spike = job.matrix_operand(graph::kLeastSpikes, exact.small.axis, groups);
}

RowSummaries::RowSummaries(Job& job, const FixedPoint& form) : form_(form) {
  const Span all = Span::whole(form.exact.small.axis);
  const auto emit = [&](Emitter& kb, fusion::BufferId summaries) {
    summaries_ = summaries;
    const Task task = batched_task(kb, form.exact.batch, {all.pieces(kRowsPerTask)});
    const Span rows = all.piece(task.place[0], kRowsPerTask);
    kb.loop(rows.count, [&](Expr i) {
      summarize(kb, task.point.with(rows.axis, rows.first + i),
                summary(kb, task.batch, rows.first + i));
    });
  };
  const Expr rows = sym::product(extents_of(form.exact.batch)) * all.count;
  summaries_ = job.pack_operand(graph::kLeftCodes, "summaries", I32,
                                rows * spike_word(most_spikes() + 1), emit);
}

Expr RowSummaries::most_spikes() const { return form_.groups.extent * graph::kMostSpikes; }

// It has room for one spike more, which takes the writes that do not count.
Pointer RowSummaries::summary(Emitter& kb, Expr batch, Expr row) const {
  return kb.buffer(summaries_, I32) +
         (batch * form_.exact.small.axis.extent + row) * spike_word(most_spikes() + 1);
}

// The groups' errors add up as their steps' squares do. The root of the largest step times their
// sum is close to that, and cannot overflow.
void RowSummaries::summarize(Emitter& kb, const Point& row, const Pointer& summary) const {
  const auto largest = kb.variable(kb.constant(F32, 0));
  const auto total = kb.variable(kb.constant(F32, 0));
  const auto sign = kb.variable(kb.constant(F32, 1));
  const auto spikes = kb.variable(kb.index(0));
  kb.loop(form_.groups.extent, [&](Expr group) {
    Point place = row.with(form_.groups.index, group);
    const Value step = kb.value(form_.row_step, place);
    kb.set(sign, select(step < 0, -1, kb.get(sign)));
    kb.set(largest, select(kb.get(largest) < abs(step), abs(step), kb.get(largest)));
    kb.set(total, kb.get(total) + abs(step));
    list_spikes(kb, row, group, summary, spikes);
  });
  const auto root = [&](kernel::Variable x) { return apply(kernel::Op::Sqrt, {kb.get(x)}); };
  const Value bar =
      kb.get(sign) * (form_.groups.extent == 1 ? kb.get(total) : root(largest) * root(total));
  const Value overflows = kb.get(spikes) > kb.index(most_spikes());
  kb.store(summary, bitcast(select(overflows, std::numeric_limits<float>::quiet_NaN(), bar), I32));
  kb.store(summary + kCountWord, convert(select(overflows, 0, kb.get(spikes)), I32));
}

void RowSummaries::list_spikes(Emitter& kb, const Point& row, Expr group, const Pointer& summary,
                               kernel::Variable count) const {
  const Axis& depth = form_.exact.depth;
  const int width = form_.exact.width;
  Point place = row.with(form_.groups.index, group);
  const Value least = kb.value(form_.least_spike, place);
  kb.when(~is_nan(least), [&] {
    const Span steps = Span::whole(depth).piece(group, form_.group_length);
    const Pointer found = kb.scratch(F32, width);
    for_vectors(kb, steps.count, width, [&](Expr i, const Lanes& lanes) {
      Point of_floats = row.along(depth.index, steps.first + i, lanes);
      Point of_codes = row.along(form_.codes.depth.index, steps.first + i, lanes);
      const Value x = splat(kb.value(form_.exact.small.element, of_floats), width);
      const Value is_spike =
          (abs(x) >= least) & equal(kb.value(form_.codes.small.element, of_codes), 0);
      kb.when(any(is_spike), [&] {
        kb.store_vector(found, select(~is_spike, 0, x));
        kb.loop(lanes.active, [&](Expr lane) {
          const Value last = kb.index(most_spikes());
          const Expr number =
              kb.bind(select(kb.get(count) < last, kb.get(count), last), most_spikes() + 1);
          const Value value = kb.load(found + lane);
          kb.store(summary + spike_word(number), convert(kb.index(steps.first + i + lane), I32));
          kb.store(summary + (spike_word(number) + 1), bitcast(value, I32));
          kb.set(count, select(equal(value, 0), kb.get(count), kb.get(count) + 1));
        });
      });
    });
  });
}

Value RowSummaries::bar(Emitter& kb, Expr batch, Expr row) const {
  return bitcast(kb.load(summary(kb, batch, row)), F32);
}

Expr RowSummaries::spike_count(Emitter& kb, Expr batch, Expr row) const {
  return kb.bind(convert(kb.load(summary(kb, batch, row) + kCountWord), I64), most_spikes() + 1);
}

void RowSummaries::for_spikes(Emitter& kb, Expr batch, Expr row,
                              const std::function<void(Expr, Value)>& body) const {
  kb.loop(spike_count(kb, batch, row), [&](Expr number) {
    const Pointer spike = summary(kb, batch, row) + spike_word(number);
    body(kb.bind(convert(kb.load(spike), I64), form_.exact.depth.extent),
         bitcast(kb.load(spike + 1), F32));
  });
}

}  // namespace fw::lower::cpu
