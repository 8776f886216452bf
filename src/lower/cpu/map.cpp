// Elementwise work. A task takes one piece of the vector axis in each of several rows.

#include "lower/cpu/job.h"
#include "lower/loops.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

// If an operand is transposed, short pieces keep its cache lines alive from one row to the next.
constexpr int64_t kTransposedPiece = 64;
constexpr int64_t kShortRow = 64;

}  // namespace

void schedule_map(Job& job) {
  const Traffic traffic(job.scalars, {}, job.scalars.stores());
  const int lanes = job.target.lanes(DType::F32);
  auto loops = traffic.arrange(job.group.axes, lanes);
  Axis inner = loops.axes[loops.vector];
  std::vector<Axis>& outer = loops.axes;
  outer.erase(outer.begin() + static_cast<ptrdiff_t>(loops.vector));

  // Only many short rows repay a loop that knows its length.
  const bool short_rows = !outer.empty() && sym::proves_le(inner.extent, kShortRow);
  if (!short_rows && inner.extent != 1) inner.extent = job.argument(inner.extent);
  const int width = fit_width(lanes, inner.extent);
  const int64_t grain = elements_per_task(traffic.cost());
  const bool transposes = !outer.empty() && traffic.gather_cost(inner.index, width) > 0;
  job.hide_outermost(outer);
  const Expr length = transposes ? kTransposedPiece : grain;
  const Span columns = Span::whole(inner);
  const Span rows = Span::whole({0, sym::product(extents_of(outer))});
  const Expr rows_per_task = grain / sym::max(sym::min(inner.extent, length), 1);

  job.add_launch([&](Emitter& kb) {
    const auto task = kb.task_grid({{rows.pieces(rows_per_task), columns.pieces(length)}});
    const Span own_rows = rows.piece(task[0], rows_per_task);
    const Span own_columns = columns.piece(task[1], length);
    kb.loop(own_rows.count, [&](Expr i) {
      const Point row =
          place_at(loops.origin, outer, kb.unflatten(own_rows.first + i, extents_of(outer)));
      for_vectors(kb, own_columns.count, width, [&](Expr j, const Lanes& vector) {
        Point point = row.along(inner.index, own_columns.first + j, vector);
        for (const Store& store : job.scalars.stores()) kb.write(store, point);
      });
    });
  });
}

}  // namespace fw::lower::cpu
