// Checks an op's indices or divisors ahead of the op, and stores nothing. See fusion/checks.h.
#include <algorithm>

#include "fusion/checks.h"
#include "lower/cpu/job.h"
#include "lower/loops.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kElementsPerTask = 8192;

void check(Emitter& kb, graph::Value op, const std::vector<ScalarId>& operands, Point& point) {
  const graph::Graph& graph = kb.scalars().graph();
  const graph::Node& node = graph[op];
  if (is_elementwise(node.op)) {
    kb.check_divisor(kb.value(operands.front(), point), op, point);
    return;
  }
  const graph::Shape& table = graph[node.operands.front()].type.shape;
  auto index = operands.begin();
  for (size_t axis = 0; axis < table.size(); ++axis) {
    if (node.attributes.axes[axis] == graph::kIndexed)
      kb.look_up(kb.value(*index++, point), table[axis], op, point);
  }
}

}  // namespace

void schedule_check(Job& job) {
  const graph::Value op = job.group.anchor.value();
  std::vector<ScalarId> operands;
  for (const graph::Value operand : fusion::checked_operands(job.graph, job.graph[op]))
    operands.push_back(job.scalars.element(operand, job.group.index()));

  // Indices are usually broadcast along a table's rows, and one look at each is enough.
  std::vector<Axis> outer;
  Expr repeats = 1;
  for (const Axis& axis : job.group.axes) {
    const auto varies = [&](ScalarId id) { return job.scalars.varies(id, axis.index); };
    if (std::ranges::any_of(operands, varies)) {
      outer.push_back(axis);
    } else {
      repeats = repeats * axis.extent;
    }
  }
  const Axis inner = outer.empty() ? Axis{0, 1} : outer.back();
  if (!outer.empty()) outer.pop_back();

  const Span columns = Span::whole(inner);
  const Span rows = Span::whole({0, sym::product(extents_of(outer))});
  const Expr rows_per_task = sym::max(kElementsPerTask / sym::max(inner.extent, 1), 1);
  const int width = fit_width(job.target.lanes(DType::I64), inner.extent);
  const auto emit = [&](Emitter& kb) {
    const auto task =
        kb.task_grid({{rows.pieces(rows_per_task), columns.pieces(kElementsPerTask)}});
    const Span own_rows = rows.piece(task[0], rows_per_task);
    const Span own_columns = columns.piece(task[1], kElementsPerTask);
    kb.loop(own_rows.count, [&](Expr i) {
      const Point row = place_at({}, outer, kb.unflatten(own_rows.first + i, extents_of(outer)));
      for_vectors(kb, own_columns.count, width, [&](Expr j, const Lanes& lanes) {
        Point point = row.along(inner.index, own_columns.first + j, lanes);
        check(kb, op, operands, point);
      });
    });
  };
  job.only_if(less(0, repeats), [&] { job.add_launch(emit); });
}

}  // namespace fw::lower::cpu
