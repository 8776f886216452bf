// Scatter. Updates can meet in one place only if they agree along the axes that the table shares
// with them. So tasks and vectors divide those axes, and each task takes the other axes in order:
// the result is the same on any number of threads.
#include <algorithm>

#include "lower/convert.h"
#include "lower/cpu/job.h"
#include "lower/cpu/loops.h"
#include "lower/elementwise.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kColumnsPerTask = 256;
constexpr int64_t kUpdatesPerTask = 2048;

class Scatter {
 public:
  explicit Scatter(Job& job) : job_(job), node_(job.graph[job.group.anchor.value()]) {
    for (const graph::Value operand : std::span(node_.operands).subspan(1)) {
      operands_.push_back(job.scalars.element(operand, job.group.index()));
    }
    const std::vector<int64_t>& axes = node_.attributes.axes;
    for (size_t i = 0; i < job.group.axes.size(); ++i) {
      const auto shared = std::ranges::find(axes, i);
      if (shared == axes.end()) {
        serial_.push_back(job.group.axes[i]);
      } else if (vector_.extent == 1 && job.group.result->strides[shared - axes.begin()] == 1) {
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
    const int width = fit_width(job_.target.lanes(node_.type.dtype), vector_.extent);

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
          update(kb, row.along(vector_.index, own_columns.first + j, lanes));
        });
      });
    });
  }

 private:
  void update(Emitter& kb, Point point) const {
    fusion::Index place;
    auto next_index = operands_.begin() + 1;
    for (const int64_t axis : node_.attributes.axes) {
      place.push_back(axis != graph::kIndexed ? job_.group.axes[axis].index
                                              : kb.look_up(kb.value(*next_index++, point),
                                                           node_.type.shape[place.size()],
                                                           job_.group.anchor.value(), point));
    }
    const DType dtype = node_.type.dtype;
    const Pointer destination =
        kb.locate(access_to(job_.group.result.value(), dtype, place), point);
    Value value = kb.value(operands_[0], point);
    if (const auto reduction = node_.attributes.combine) {
      value = combine(*reduction, from_storage(kb.load(destination, point.lanes), dtype), value);
    }
    kb.store(destination, to_storage(value, dtype), point.lanes);
  }

  const Job& job_;
  const graph::Node& node_;
  std::vector<ScalarId> operands_;  // the update, then the indices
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
