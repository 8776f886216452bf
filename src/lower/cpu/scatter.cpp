// Scatter. Tasks and vectors divide the axes that the table shares with the updates, and each task
// takes the other axes in order: the result is the same on any number of threads.
//
// Where whole rows are scattered, as in an embedding's gradient, that leaves few tasks. So the
// table's rows are dealt out among *owners*. Each compacts a block of the indices to its own, which
// also tells it what to prefetch.
#include <algorithm>

#include "lower/cpu/job.h"
#include "lower/cpu/prefetch.h"
#include "lower/loops.h"
#include "lower/updates.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kColumnsPerTask = 256;
constexpr int64_t kUpdatesPerTask = 2048;

constexpr int64_t kOwners = 4;  // each reads every index, at about a cycle apiece
constexpr int64_t kShortestOwnedRow = 8;
constexpr int64_t kElementsWorthOwners = 32768;
constexpr int kRowsDealtTogether = 4;  // as a power of two
constexpr int64_t kStepsPerBlock = 1024;
constexpr int64_t kStepsAhead = 8;

class Scatter {
 public:
  explicit Scatter(Job& job) : job_(job), updates_(job) {
    bool shares_outermost = false;
    for (size_t i = 0; i < job.group.axes.size(); ++i) {
      const auto shared = updates_.shared_axis(i);
      shares_outermost |= shared == 0;
      if (!shared) {
        if (job.group.axes[i].extent != 1) serial_.push_back(job.group.axes[i]);
      } else if (vector_.extent == 1 && job.group.result->strides[*shared] == 1) {
        vector_ = job.group.axes[i];
      } else {
        parallel_.push_back(job.group.axes[i]);
      }
    }
    const DType dtype = job.graph[job.group.anchor.value()].type.dtype;
    width_ = fit_width(job.target.lanes(dtype), vector_.extent);
    // As in a KV cache's transposed keys: one step's elements are strided, but far closer to each
    // other than to the next step's. So they are the inner loop, with one lane.
    if (!shares_outermost && vector_.extent == 1 && !parallel_.empty()) {
      vector_ = parallel_.back();
      parallel_.pop_back();
    }
    moves_rows_ = std::ranges::none_of(
        updates_.indices(), [&](ScalarId id) { return job.scalars.varies(id, vector_.index); });
  }

  void emit(Emitter& kb) const {
    const Span lines = Span::whole({0, sym::product(extents_of(parallel_))});
    const Span columns = Span::whole(vector_);
    const Span steps = Span::whole({0, sym::product(extents_of(serial_))});
    const Expr elements = steps.count * sym::min(columns.count, kColumnsPerTask);
    const Expr lines_per_task = sym::max(kUpdatesPerTask / sym::max(elements, 1), 1);
    const bool has_owners = moves_rows_ && serial_.size() == 1 && !updates_.indices().empty() &&
                            sym::proves_lt(lines.count, kOwners) &&
                            !sym::proves_lt(columns.count, kShortestOwnedRow) &&
                            !sym::proves_lt(elements, kElementsWorthOwners);
    const Expr owners =
        has_owners ? 1 + (kOwners - 1) * indicator(less_equal(kElementsWorthOwners, elements)) : 1;

    const auto task =
        kb.task_grid({{lines.pieces(lines_per_task), columns.pieces(kColumnsPerTask), owners}});
    const Span own_columns = columns.piece(task[1], kColumnsPerTask);
    for_places(kb, lines.piece(task[0], lines_per_task), extents_of(parallel_),
               [&](const auto& at) {
                 const Point line = place_at({}, parallel_, at);
                 if (has_owners) {
                   update_own_rows(kb, line, own_columns, task[2], owners);
                   return;
                 }
                 for_places(kb, steps, extents_of(serial_), [&](const auto& step) {
                   update_row(kb, place_at(line, serial_, step), own_columns);
                 });
               });
  }

 private:
  void update_row(Emitter& kb, Point row, const Span& columns) const {
    const auto place = moves_rows_ ? std::optional(updates_.find_place(kb, row)) : std::nullopt;
    kb.hoist({updates_.update()}, row, {vector_.index});
    for_vectors(kb, columns.count, width_, [&](Expr j, const Lanes& lanes) {
      Point point = row.along(vector_.index, columns.first + j, lanes);
      updates_.apply(kb, point, place ? *place : updates_.find_place(kb, point));
    });
  }

  void update_own_rows(Emitter& kb, const Point& line, const Span& columns, Expr owner,
                       Expr owners) const {
    constexpr int kLanes = kernel::kCompressLanes;
    const Span steps = Span::whole(serial_.front());
    const Pointer own = kb.scratch(DType::I32, kStepsPerBlock + kLanes);
    kb.loop(steps.pieces(kStepsPerBlock), [&](Expr number) {
      const Span block = steps.piece(number, kStepsPerBlock);
      const auto found = kb.variable(kb.index(0));
      for_vectors(kb, block.count, kLanes, [&](Expr i, const Lanes& lanes) {
        Point point = line.along(block.axis, block.first + i, lanes);
        const Value row =
            convert(kb.index(updates_.first_index(updates_.find_place(kb, point))), DType::I32);
        const Value dealt = (row >> kRowsDealtTogether) & convert(kb.index(owners - 1), DType::I32);
        const Value is_own = splat(equal(dealt, convert(kb.index(owner), DType::I32)), kLanes) &
                             kb.mask(lanes).value_or(kb.bits(DType::Bool, 1));
        const Value step = kb.lane_numbers(kLanes) + convert(kb.index(i), DType::I32);
        kb.store_vector(own + kb.bind(kb.get(found), kStepsPerBlock + 1), compress(step, is_own));
        kb.set(found, kb.get(found) + count(is_own));
      });
      const Expr total = kb.bind(kb.get(found), kStepsPerBlock + 1);
      const auto row_of = [&](Expr i) {
        const Expr step = kb.bind(convert(kb.load(own + i), DType::I64), kStepsPerBlock);
        return line.with(block.axis, block.first + step);
      };
      kb.loop(total, [&](Expr i) {
        Point ahead = row_of(sym::min(i + kStepsAhead, total - 1));
        prefetch_row(kb, {updates_.update()}, ahead, columns,
                     {updates_.destination(updates_.find_place(kb, ahead))},
                     job_.target.cache_line_bytes);
        update_row(kb, row_of(i), columns);
      });
    });
  }

  const Job& job_;
  Updates updates_;
  std::vector<Axis> serial_;
  std::vector<Axis> parallel_;  // but for `vector_`
  Axis vector_{0, 1};
  int width_ = 1;
  bool moves_rows_ = false;  // the indices are the same all along `vector_`
};

}  // namespace

void schedule_scatter(Job& job) {
  const Scatter scatter(job);
  job.add_launch([&](Emitter& kb) { scatter.emit(kb); });
}

}  // namespace fw::lower::cpu
