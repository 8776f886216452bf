// Reductions over the same axes, with elementwise work between them: a sum, a softmax, a norm.
//
// Vectors run along the row if it is consecutive in memory; otherwise each lane has a row of its
// own.
//
// A few long rows would leave threads idle. They are cut into parts, and each sweep becomes a
// launch that leaves one partial result per part for the later ones to add up.
#include <algorithm>
#include <map>
#include <set>

#include "fusion/cost.h"
#include "lower/cpu/job.h"
#include "lower/loops.h"
#include "lower/sweeps.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

// Rounding error grows with the number of terms in one accumulator, so long sums go in blocks.
constexpr int64_t kStepsPerBlock = 256;

constexpr int64_t kFewRows = 8;
constexpr int64_t kElementsPerPart = 32768;
constexpr int64_t kMostParts = 64;

class Rows {
 public:
  explicit Rows(Job& job) : job_(job), sweeps_(job), saves_(sweeps_.all.size()) { plan_loops(); }

  void schedule() {
    if (parts_ == 1) {
      if (along_row_ && reduced_.size() == 1) plan_saves();
      job_.add_launch([&](Emitter& kb) { emit(kb, 0, sweeps_.all.size()); });
      return;
    }
    sweeps_.add_partials(job_, units_ * parts_ * row_lanes());
    for (size_t i = 0; i < sweeps_.all.size(); ++i) {
      job_.add_launch([&](Emitter& kb) { emit(kb, i, i + 1); });
    }
  }

 private:
  using Add = Sweep::Add;

  void plan_loops() {
    const Traffic traffic(job_.scalars, sweeps_.roots(), job_.scalars.stores());
    // Several vectors at a time hide the latency of each accumulator.
    const int widest = job_.target.lanes(DType::F32) * (traffic.cost() <= 16 ? 4 : 2);
    const auto loops = traffic.arrange(job_.group.axes, widest);
    origin_ = loops.origin;
    vector_ = loops.axes[loops.vector];
    along_row_ = vector_.reduced;
    width_ = fit_width(widest, vector_.extent);
    for (const Axis& axis : loops.axes) {
      if (axis.index != vector_.index) (axis.reduced ? reduced_ : kept_).push_back(axis);
    }
    if (along_row_) reduced_.push_back(vector_);

    // A *unit* of work is one row, or one vector of neighbouring rows.
    const Expr across = along_row_ ? 1 : sym::ceil_div(vector_.extent, width_);
    const Expr elements = sym::product(extents_of(reduced_)) * row_lanes();
    units_per_task_ = sym::max(elements_per_task(traffic.cost()) / sym::max(elements, 1), 1);
    if (sym::proves_le(sym::product(extents_of(kept_)) * across, kFewRows) && !reduced_.empty()) {
      parts_ = sym::max(sym::min(elements / kElementsPerPart, kMostParts), 1);
    }
    job_.hide_outermost(kept_);
    grid_ = extents_of(kept_);
    grid_.push_back(across);
    units_ = sym::product(grid_);
  }

  void plan_saves() {
    std::map<ScalarId, size_t> first_sweep;
    for (size_t i = 0; i < sweeps_.all.size(); ++i) {
      std::vector<ScalarId> pending = sweeps_.all[i].roots();
      std::set<ScalarId> seen;
      while (!pending.empty()) {
        const ScalarId id = pending.back();
        pending.pop_back();
        if (!seen.insert(id).second) continue;
        const Scalar& scalar = job_.scalars[id];
        const size_t first = first_sweep.try_emplace(id, i).first->second;
        if (first < i && is_worth_saving(id)) {
          if (!std::ranges::count(saves_[first], id)) saves_[first].push_back(id);
        } else {
          pending.insert(pending.end(), scalar.operands.begin(), scalar.operands.end());
        }
      }
    }
  }

  [[nodiscard]] bool is_worth_saving(ScalarId id) const {
    const Scalars& scalars = job_.scalars;
    return scalars[id].cost > fusion::kCheap && is_float(scalars.node(id).type.dtype) &&
           scalars.varies(id, vector_.index);
  }

  [[nodiscard]] int row_lanes() const { return along_row_ ? 1 : width_; }

  // One launch, which runs the sweeps from `begin` up to `end`.
  void emit(Emitter& kb, size_t begin, size_t end) {
    for (const std::vector<ScalarId>& saves : saves_) {
      for (const ScalarId id : saves) {
        const DType dtype = compute_type(job_.scalars.node(id).type.dtype);
        saved_.insert_or_assign(id, kb.scratch(dtype, sym::round_up(vector_.extent, width_)));
      }
    }
    const bool only_row_stores =
        begin + 1 == sweeps_.all.size() && sweeps_.all.back().stores.empty();
    const Span units = Span::whole({0, units_});
    const auto task = kb.task_grid({{units.pieces(units_per_task_), only_row_stores ? 1 : parts_}});
    const Span own = units.piece(task[0], units_per_task_);
    kb.loop(own.count, [&](Expr i) {
      const Expr unit = own.first + i;
      const std::vector<Expr> place = kb.unflatten(unit, grid_);
      const Point row = place_at(origin_, kept_, place);
      if (along_row_) {
        emit_unit(kb, row, unit, task[1], begin, end);
        return;
      }
      const Span rows = Span::whole(vector_).piece(place.back(), width_);
      for_vectors(kb, rows.count, width_, [&](Expr /*always 0*/, const Lanes& lanes) {
        emit_unit(kb, row.along(vector_.index, rows.first, lanes), unit, task[1], begin, end);
      });
    });
  }

  void emit_unit(Emitter& kb, Point row, Expr unit, Expr part, size_t begin, size_t end) {
    for (size_t i = 0; i < end; ++i) {
      const Sweep& sweep = sweeps_.all[i];
      const auto add_partials = [&](const Add& add) {
        kb.loop(parts_, [&](Expr other) {
          add(sweep.load_partials(kb, unit * parts_ + other, row_lanes()));
        });
      };
      const Values results = i >= begin ? sweep_part(kb, i, row, part)
                                        : sweep.accumulate(kb, row_lanes(), add_partials);
      for (size_t r = 0; r < results.size(); ++r) {
        row.values.emplace(sweep.reductions[r].result, results[r]);
        if (i >= begin && parts_ != 1)
          sweep.reductions[r].store_partial(kb, unit * parts_ + part, results[r]);
      }
    }
    if (end < sweeps_.all.size() || sweeps_.row_stores.empty()) return;
    kb.when_less(part, 1, [&] {
      for (const Store* store : sweeps_.row_stores) kb.write(*store, row);
    });
  }

  // Returns the sweep's reductions over one part of the row.
  Values sweep_part(Emitter& kb, size_t sweep, const Point& row, Expr part) {
    if (sweeps_.all[sweep].roots().empty()) return {};
    const Values totals = sweep_axes(kb, sweep, row, 0, part);
    return along_row_ ? sweeps_.all[sweep].fold(totals) : totals;
  }

  Values sweep_axes(Emitter& kb, size_t sweep, const Point& point, size_t level, Expr part) {
    if (level == reduced_.size()) return visit(kb, sweep, point);
    const bool vectors = along_row_ && level + 1 == reduced_.size();
    const int step = vectors ? width_ : 1;
    Span span = Span::whole(reduced_[level]);
    if (level == 0 && parts_ != 1) {
      span = span.piece(part, sym::ceil_div(span.count, parts_ * step) * step);
      span.count = sym::max(span.count, 0);
    }

    const auto sweep_span = [&](const Span& run) {
      return sweeps_.all[sweep].accumulate(kb, width_, [&](const Add& add) {
        for_vectors(kb, run.count, step, [&](Expr i, const Lanes& lanes) {
          const Point next = vectors ? point.along(run.axis, run.first + i, lanes)
                                     : point.with(run.axis, run.first + i);
          add(sweep_axes(kb, sweep, next, level + 1, part));
        });
      });
    };
    const Expr block = kStepsPerBlock * step;
    if (sweeps_.all[sweep].reductions.empty() || sym::proves_le(span.capacity, block)) {
      return sweep_span(span);
    }
    return sweeps_.all[sweep].accumulate(kb, width_, [&](const Add& add) {
      kb.loop(span.pieces(block), [&](Expr b) { add(sweep_span(span.piece(b, block))); });
    });
  }

  // Does the sweep's work at one point, and returns what each reduction takes in there.
  Values visit(Emitter& kb, size_t sweep, Point point) {
    const auto saved = [&](ScalarId id) {
      return saved_.at(id) + (point.coordinates.at(vector_.index) - point.lanes.index());
    };
    for (size_t earlier = 0; earlier < sweep; ++earlier) {
      for (const ScalarId id : saves_[earlier]) {
        point.values.emplace(id, kb.load_vector(saved(id), width_));
      }
    }
    Values terms = sweeps_.all[sweep].terms(kb, point, along_row_);
    for (const Store* store : sweeps_.all[sweep].stores) kb.write(*store, point);
    for (const ScalarId id : saves_[sweep]) {
      kb.store_vector(saved(id), splat(kb.value(id, point), width_));
    }
    return terms;
  }

  Job& job_;
  Sweeps sweeps_;
  std::vector<std::vector<ScalarId>> saves_;  // costly values that a later sweep reads from scratch

  Point origin_;
  std::vector<Axis> kept_;     // but for `vector_`
  std::vector<Axis> reduced_;  // outermost first
  Axis vector_;
  bool along_row_ = false;
  int width_ = 1;

  std::vector<Expr> grid_;  // of units
  Expr units_;
  Expr units_per_task_;
  Expr parts_ = 1;

  std::map<ScalarId, Pointer> saved_;
};

}  // namespace

void schedule_rows(Job& job) { Rows(job).schedule(); }

}  // namespace fw::lower::cpu
