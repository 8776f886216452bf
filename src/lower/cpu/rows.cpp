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
#include "lower/split_axes.h"
#include "lower/sweeps.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

// Rounding error grows with the number of terms in one accumulator, so long sums go in blocks.
constexpr int64_t kStepsPerBlock = 256;

// Loops over a window's taps are unrolled, up to about this many instructions.
constexpr int64_t kLongestUnrolled = 400;

// Of the rows that lie side by side in a vector.
constexpr int64_t kLongestSaved = 2048;

constexpr int64_t kFewRows = 8;
constexpr int64_t kElementsPerPart = 32768;
constexpr int64_t kMostParts = 64;
constexpr int64_t kShortestBand = 32;
constexpr int64_t kColumnsPerBand = 1024;

class Rows {
 public:
  explicit Rows(Job& job) : job_(job), sweeps_(job), saves_(sweeps_.all.size()) { plan_loops(); }

  void schedule() {
    if (parts_ == 1) {
      if (reduced_.size() == 1 && (along_row_ || sym::proves_le(reduced_[0].extent, kLongestSaved)))
        plan_saves();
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
    const int block = rotated_block();
    const std::vector<Axis> axes =
        block > 0 ? job_.group.axes : split_axes(job_.scalars, job_.group.axes);
    const Traffic traffic(job_.scalars, sweeps_.roots(), job_.scalars.stores());
    // Several vectors at a time hide the latency of each accumulator.
    const int lanes = job_.target.lanes(DType::F32);
    const int widest = lanes * (traffic.cost() <= 16 ? 4 : 2);
    const auto loops = traffic.arrange(axes, widest);
    origin_ = loops.origin;
    vector_ =
        block > 0 ? *std::ranges::find(loops.axes, true, &Axis::reduced) : loops.axes[loops.vector];
    along_row_ = vector_.reduced;
    for (const Axis& axis : loops.axes) {
      if (axis.index != vector_.index) (axis.reduced ? reduced_ : kept_).push_back(axis);
    }
    if (along_row_) reduced_.push_back(vector_);

    // Successive units of a short reduction are independent, and hide each other's latency.
    const bool is_short = !along_row_ && sym::proves_le(sym::product(extents_of(reduced_)), 64);
    const bool is_strided = !along_row_ && !traffic.is_consecutive(vector_.index, widest);
    int wide = is_strided ? lanes : std::min(widest, is_short ? 2 * lanes : widest);
    // A row that is looked up comes from afar, so its cache lines are best requested together.
    const auto is_looked_up = [&](const Access& x) { return job_.scalars.is_indirect(x.offset); };
    if (!along_row_ && !is_strided && sweeps_.roots().size() == 1 && vector_.extent.constant() &&
        std::ranges::any_of(traffic.accesses(), is_looked_up)) {
      wide = job_.target.vector_registers / 2 * lanes;
    }
    may_overlap_ = !along_row_ && traffic.is_affine(vector_.index);
    width_ =
        may_overlap_ ? fill_width(wide, lanes, vector_.extent) : fit_width(wide, vector_.extent);
    if (block > 0) width_ = std::max(block, vector_.extent % widest == 0 ? widest : 0);
    if (!along_row_) choose_unrolled(traffic.cost() * std::max(width_ / lanes, 1));

    // A *unit* of work is one row, or one vector of neighbouring rows.
    const Expr across = along_row_ ? 1 : sym::ceil_div(vector_.extent, width_);
    const Expr elements = sym::product(extents_of(reduced_)) * row_lanes();
    units_per_task_ = sym::max(elements_per_task(traffic.cost()) / sym::max(elements, 1), 1);
    if (!reduced_.empty()) choose_parts(across);
    job_.hide_outermost(kept_);
    grid_ = extents_of(kept_);
    grid_.push_back(across);
    units_ = sym::product(grid_);
  }

  // The longest block that a rotation needs in one vector, or 0.
  [[nodiscard]] int rotated_block() const {
    int64_t block = 0;
    for (const graph::Value value : job_.group.computed) {
      if (const graph::Node& node = job_.graph[value]; node.op == graph::Op::Hadamard)
        block = std::max(block, node.attributes.number);
    }
    return static_cast<int>(block);
  }

  void choose_parts(Expr across) {
    const Expr length = sym::product(extents_of(reduced_));
    const Expr units = sym::product(extents_of(kept_)) * across;
    const bool has_one_round = sweeps_.all.size() == 2 && sweeps_.all.back().stores.empty();
    // A unit that runs down a few columns uses little of each page, and prefetching fails it. So a
    // task takes a band of the rows, and many columns of it.
    const bool has_bands = !along_row_ && across != 1 &&
                           !sym::proves_lt(length, 2 * kShortestBand) &&
                           sym::product(extents_of(kept_)) == 1 &&
                           (has_one_round || sym::proves_le(across, 2 * kFewRows));
    if (has_bands) {
      const Expr together = sym::max(sym::min(across, kColumnsPerBand / width_), 1);
      // Each task of a later round adds up all the parts again.
      const Expr most = has_one_round ? sym::min(length / kShortestBand, kMostParts)
                                      : sym::min(length / (4 * kShortestBand), kMostParts / 2);
      parts_ = sym::max(sym::min(length * together * width_ / kElementsPerPart, most), 1);
      units_per_task_ = sym::max(units_per_task_, together * sym::min(parts_ - 1, 1));
    } else if (sym::proves_le(units, kFewRows)) {
      parts_ = sym::max(sym::min(length * row_lanes() / kElementsPerPart, kMostParts), 1);
    }
  }

  void choose_unrolled(int64_t cost) {
    for (; unrolled_ < reduced_.size(); ++unrolled_) {
      const auto taps = reduced_[reduced_.size() - 1 - unrolled_].extent.constant();
      if (!taps || *taps > kLongestUnrolled / std::max<int64_t>(cost, 1)) return;
      cost *= *taps;
    }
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
           scalars.varies(id, reduced_[0].index);
  }

  [[nodiscard]] int row_lanes() const { return along_row_ ? 1 : width_; }

  // One launch, which runs the sweeps from `begin` up to `end`.
  void emit(Emitter& kb, size_t begin, size_t end) {
    for (const std::vector<ScalarId>& saves : saves_) {
      for (const ScalarId id : saves) {
        const DType dtype = compute_type(job_.scalars.node(id).type.dtype);
        saved_.insert_or_assign(id,
                                kb.scratch(dtype, along_row_ ? sym::round_up(vector_.extent, width_)
                                                             : reduced_[0].extent * width_));
      }
    }
    if (along_row_) job_.stream_large_writes(kb);
    const bool only_row_stores =
        begin + 1 == sweeps_.all.size() && sweeps_.all.back().stores.empty();
    const Span units = Span::whole({0, units_});
    const auto task = kb.task_grid({{only_row_stores ? 1 : parts_, units.pieces(units_per_task_)}});
    const Span own = units.piece(task[1], units_per_task_);
    for_places(kb, own, grid_, [&](const std::vector<Expr>& place) {
      const Expr unit = fusion::offset_of(place, graph::contiguous_strides(grid_));
      const Point row = place_at(origin_, kept_, place);
      if (along_row_) {
        emit_unit(kb, row, unit, task[0], begin, end);
        return;
      }
      Span rows = Span::whole(vector_).piece(place.back(), width_);
      if (may_overlap_ && vector_.extent % width_ != 0) {
        rows.count = sym::min(vector_.extent, width_);
        rows.first = sym::min(rows.first, vector_.extent - rows.count);
      }
      for_vectors(kb, rows.count, width_, [&](Expr /*always 0*/, const Lanes& lanes) {
        emit_unit(kb, row.along(vector_.index, rows.first, lanes), unit, task[0], begin, end);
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

    if (level + unrolled_ >= reduced_.size() && (level > 0 || parts_ == 1)) {
      return sweeps_.all[sweep].accumulate(
          kb, width_, [&](const Add& add) { add_taps(kb, sweep, point, level, add); });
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

  void add_taps(Emitter& kb, size_t sweep, const Point& point, size_t level, const Add& add) {
    if (level == reduced_.size()) {
      add(visit(kb, sweep, point));
      return;
    }
    for (int64_t tap = 0; tap < reduced_[level].extent.constant().value(); ++tap)
      add_taps(kb, sweep, point.with(reduced_[level].index, tap), level + 1, add);
  }

  // Does the sweep's work at one point, and returns what each reduction takes in there.
  Values visit(Emitter& kb, size_t sweep, Point point) {
    const auto saved = [&](ScalarId id) {
      const Expr step = point.coordinates.at(reduced_[0].index);
      return saved_.at(id) + (along_row_ ? step - point.lanes.index() : step * width_);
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
  bool may_overlap_ = false;  // the last vector of rows steps back, and so needs no mask
  size_t unrolled_ = 0;       // of the innermost reduced axes

  std::vector<Expr> grid_;  // of units
  Expr units_;
  Expr units_per_task_;
  Expr parts_ = 1;

  std::map<ScalarId, Pointer> saved_;
};

}  // namespace

void schedule_rows(Job& job) { Rows(job).schedule(); }

}  // namespace fw::lower::cpu
