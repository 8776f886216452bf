// Scatter, without atomics. A thread takes one place along the axes that the table shares with the
// updates, and goes through the other axes in order. Where that makes few threads and long walks,
// several threads walk together, and each applies only the updates for its own part of the table.
#include "lower/cuda/job.h"
#include "lower/updates.h"

namespace fw::lower::cuda {
namespace {

constexpr int64_t kOwners = 64;
constexpr int64_t kThreadsPerMultiprocessor = 256;  // with this many, more owners only add work

}  // namespace

void schedule_scatter(Job& job) {
  const Updates updates(job);
  std::vector<Axis> parallel;
  std::vector<Axis> serial;
  for (size_t i = 0; i < job.group.axes.size(); ++i)
    (updates.shared_axis(i) ? parallel : serial).push_back(job.group.axes[i]);
  const Expr steps = sym::product(extents_of(serial));

  const auto add_launch = [&](int64_t owners) {
    std::vector<Expr> grid = extents_of(parallel);
    grid.insert(grid.begin(), owners);
    job.add_kernel([&](Emitter& kb) {
      for_each_thread(kb, grid, [&](const std::vector<Expr>& own) {
        const Point line = place_at({}, parallel, std::span(own).subspan(1));
        kb.loop(steps, [&](Expr step) {
          Point point = place_at(line, serial, kb.unflatten(step, extents_of(serial)));
          const fusion::Index place = updates.find_place(kb, point);
          Expr sum;
          for (const Expr index : place) sum = sum + sym::substitute(index, point.coordinates);
          kb.when(equal(kb.index(sum % owners), kb.index(own[0])),
                  [&] { updates.apply(kb, point, place); });
        });
      });
    });
  };
  const sym::Condition is_shared =
      less(kOwners, steps) &
      less(sym::product(extents_of(parallel)), job.gpu.multiprocessors * kThreadsPerMultiprocessor);
  job.only_if(is_shared, [&] { add_launch(kOwners); });
  job.only_if(!is_shared, [&] { add_launch(1); });
}

}  // namespace fw::lower::cuda
