// A scan, such as cumsum. One task takes each row in order. If another axis is contiguous in
// memory, each lane has a row of its own.
#include "lower/convert.h"
#include "lower/cpu/job.h"
#include "lower/elementwise.h"
#include "lower/loops.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {

void schedule_scan(Job& job) {
  const graph::Node& node = job.graph[job.group.anchor.value()];
  const graph::Op reduction = node.attributes.combine.value();
  const DType dtype = node.type.dtype;
  const Store result{job.scalars.element(node.operands[0], job.group.index()),
                     access_to(job.group.result.value(), dtype, job.group.index())};
  const Traffic traffic(job.scalars, {}, {result});

  std::vector<Axis> others = job.group.axes;
  const Axis along = others[node.attributes.axes[0]];
  others.erase(others.begin() + node.attributes.axes[0]);
  const int lanes = job.target.lanes(dtype);
  auto loops = traffic.arrange(others, lanes);
  const Axis across = loops.axes[loops.vector];
  loops.axes.erase(loops.axes.begin() + static_cast<ptrdiff_t>(loops.vector));
  const int width =
      traffic.gather_cost(across.index, lanes) == 0 ? fit_width(lanes, across.extent) : 1;

  std::vector<Expr> grid = extents_of(loops.axes);
  grid.push_back(sym::ceil_div(across.extent, width));
  const Span units = Span::whole({0, sym::product(grid)});
  const Expr units_per_task =
      sym::max(elements_per_task(traffic.cost()) / sym::max(along.extent * width, 1), 1);

  job.add_launch([&](Emitter& kb) {
    const Span own = units.piece(kb.task_grid({{units.pieces(units_per_task)}})[0], units_per_task);
    kb.loop(own.count, [&](Expr unit) {
      const std::vector<Expr> place = kb.unflatten(own.first + unit, grid);
      const Span rows = Span::whole(across).piece(place.back(), width);
      const Point row = place_at(loops.origin, loops.axes, place)
                            .along(across.index, rows.first, {width, rows.count});
      // As in PyTorch, sums and products of floats run in float64.
      const DType wide = is_float(dtype) ? DType::F64 : dtype;
      const auto total = kb.variable(splat(identity(kb, reduction, wide), width));
      kb.loop(along.extent, [&](Expr i) {
        Point point = row.with(along.index, i);
        const Value element = convert(kb.value(result.value, point), wide);
        const Value after = combine(reduction, kb.get(total), element);
        kb.set(total, after);
        kb.store(kb.locate(result.destination, point),
                 to_storage(convert(after, compute_type(dtype)), dtype), point.lanes);
      });
    });
  });
}

}  // namespace fw::lower::cpu
