// Scatter. Tasks and vectors divide the axes that the table shares with the updates, and each task
// takes the other axes in order: the result is the same on any number of threads.
#include "lower/cpu/job.h"
#include "lower/loops.h"
#include "lower/updates.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kColumnsPerTask = 256;
constexpr int64_t kUpdatesPerTask = 2048;

class Scatter {
 public:
  explicit Scatter(Job& job) : job_(job), updates_(job) {
    for (size_t i = 0; i < job.group.axes.size(); ++i) {
      const auto shared = updates_.shared_axis(i);
      if (!shared) {
        serial_.push_back(job.group.axes[i]);
      } else if (vector_.extent == 1 && job.group.result->strides[*shared] == 1) {
        vector_ = job.group.axes[i];
      } else {
        parallel_.push_back(job.group.axes[i]);
      }
    }
  }

  void emit(Emitter& kb) const {
    const Span lines = Span::whole({0, sym::product(extents_of(parallel_))});
    const Span columns = Span::whole(vector_);
    const Expr steps = sym::product(extents_of(serial_));
    const Expr lines_per_task = sym::max(
        kUpdatesPerTask / sym::max(steps * sym::min(columns.count, kColumnsPerTask), 1), 1);
    const DType dtype = job_.graph[job_.group.anchor.value()].type.dtype;
    const int width = fit_width(job_.target.lanes(dtype), vector_.extent);

    const auto task =
        kb.task_grid({{lines.pieces(lines_per_task), columns.pieces(kColumnsPerTask)}});
    const Span own_lines = lines.piece(task[0], lines_per_task);
    const Span own_columns = columns.piece(task[1], kColumnsPerTask);
    kb.loop(own_lines.count, [&](Expr i) {
      const Point line =
          place_at({}, parallel_, kb.unflatten(own_lines.first + i, extents_of(parallel_)));
      kb.loop(steps, [&](Expr step) {
        const Point row = place_at(line, serial_, kb.unflatten(step, extents_of(serial_)));
        for_vectors(kb, own_columns.count, width, [&](Expr j, const Lanes& lanes) {
          Point point = row.along(vector_.index, own_columns.first + j, lanes);
          updates_.apply(kb, point, updates_.find_place(kb, point));
        });
      });
    });
  }

 private:
  const Job& job_;
  Updates updates_;
  std::vector<Axis> serial_;
  std::vector<Axis> parallel_;  // but for `vector_`
  Axis vector_{0, 1};
};

}  // namespace

void schedule_scatter(Job& job) {
  const Scatter scatter(job);
  job.add_launch([&](Emitter& kb) { scatter.emit(kb); });
}

}  // namespace fw::lower::cpu
