// Elementwise work. Each thread takes one vector, and a warp takes neighbouring ones.
//
// If some operand runs across the result, the vectors follow that operand while the threads follow
// the result. Then both use all of each sector that they touch, with no shared memory.
#include <algorithm>
#include <utility>

#include "lower/cuda/job.h"

namespace fw::lower::cuda {

void schedule_map(Job& job) {
  const Traffic traffic(job.scalars, {}, job.scalars.stores());
  const int widest = vector_width(traffic);
  Traffic::Loops loops = traffic.arrange(job.group.axes, widest);
  std::vector<Axis>& outer = loops.axes;
  const auto take = [&](std::vector<Axis>::iterator place) {
    const Axis axis = *place;
    outer.erase(place);
    return axis;
  };
  Axis vectors = take(outer.begin() + static_cast<ptrdiff_t>(loops.vector));
  Axis threads{0, 1};
  int width = widest;
  if (traffic.gather_cost(vectors.index, widest) > 0) {
    const auto across = std::ranges::find_if(outer, [&](const Axis& axis) {
      return std::ranges::any_of(traffic.accesses(), [&](const Access& access) {
        return traffic.has_step(access, axis.index, widest, 1) &&
               job.scalars.varies(access.offset, vectors.index);
      });
    });
    if (across == outer.end()) {
      width = 1;
    } else {
      threads = std::exchange(vectors, take(across));
    }
  }
  width = fit_width(width, vectors.extent);
  // The outermost extent costs no division, so kernels of all such sizes can share their code.
  const bool is_flat = outer.empty();
  job.hide_outermost(outer);
  if (is_flat) {
    outer.front().extent = 1;
    vectors.extent = job.argument(vectors.extent);
  }

  std::vector<Expr> grid = extents_of(outer);
  grid.insert(grid.end(), {sym::ceil_div(vectors.extent, width), threads.extent});
  job.add_kernel([&](Emitter& kb) {
    for_each_thread(kb, grid, [&](const std::vector<Expr>& place) {
      const Point row = place_at(loops.origin, outer, place).with(threads.index, place.back());
      Point point = vector_at(row, vectors, place[outer.size()], width);
      for (const Store& store : job.scalars.stores()) kb.write(store, point);
    });
  });
}

}  // namespace fw::lower::cuda
