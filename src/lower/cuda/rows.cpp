// Reductions over the same axes, with elementwise work between them: a sum, a softmax, a norm.
//
// A *unit* is a row if rows are consecutive in memory, and else one vector of neighbouring rows. A
// *team* of threads shares its steps, and combines their totals by shuffles, and between warps
// through shared memory. A short row of known length is read once, and stays in registers.
//
// A few long rows would leave the GPU idle. They are cut into parts, and each sweep becomes a
// launch that leaves one partial result per part for the later ones to add up.
#include <algorithm>
#include <bit>

#include "lower/convert.h"
#include "lower/cuda/job.h"
#include "lower/elementwise.h"
#include "lower/sweeps.h"

namespace fw::lower::cuda {
namespace {

constexpr int64_t kStepsPerThread = 4;
constexpr int64_t kLeastTeam = 8;            // whose vectors fill a cache line
constexpr int64_t kMostStepsForAWarp = 256;  // where the row's length is not known yet
constexpr int64_t kMostResidentElements = 32;
constexpr int64_t kStepsPerPart = 16;  // of each thread
constexpr int64_t kBlocksPerMultiprocessor = 4;
// Rounding error grows with the number of terms in one accumulator, so long sums go in runs.
constexpr int64_t kStepsPerRun = 256;

class Rows {
 public:
  explicit Rows(Job& job) : job_(job), sweeps_(job) {
    const Traffic traffic(job.scalars, sweeps_.roots(), job.scalars.stores());
    const int widest = vector_width(traffic);
    const Traffic::Loops loops = traffic.arrange(job.group.axes, widest);
    origin_ = loops.origin;
    vector_ = loops.axes[loops.vector];
    width_ = traffic.gather_cost(vector_.index, widest) > 0 ? 1 : fit_width(widest, vector_.extent);
    for (const Axis& axis : loops.axes) {
      if (axis.index != vector_.index) (axis.reduced ? reduced_ : kept_).push_back(axis);
    }
    unit_grid_ = extents_of(kept_);
    step_grid_ = extents_of(reduced_);
    (is_along_row() ? step_grid_ : unit_grid_).push_back(sym::ceil_div(vector_.extent, width_));
  }

  void schedule() {
    if (!is_along_row()) {
      const int64_t across =
          std::min<int64_t>(units().constant().value_or(INT64_MAX), kWarpThreads);
      const bool is_short = sym::proves_le(steps(), kStepsPerThread);
      schedule_teams(is_short ? 1 : kBlockThreads / power_of_two_above(across));
    } else if (const auto known = steps().constant()) {
      const int least = power_of_two_above(std::min(*known, kLeastTeam));
      const int64_t wanted = std::min<int64_t>(*known / kStepsPerThread, kBlockThreads);
      schedule_teams(std::max(least, power_of_two_above(wanted)));
    } else if (wanted_parts(kBlockThreads) > 1) {
      schedule_teams(kBlockThreads);
    } else {
      const sym::Condition is_long = less(kMostStepsForAWarp, steps());
      job_.only_if(is_long, [&] { schedule_teams(kBlockThreads, 1); });
      job_.only_if(!is_long, [&] { schedule_teams(kWarpThreads, 1); });
    }
  }

 private:
  // A thread's position in its team and among the units.
  struct Member {
    Expr thread;
    Expr number;  // in its team
    Expr unit;
    Expr part;
    Expr spare;  // positive if its team has no unit, and only repeats the last one's reductions
    Point row;
    std::vector<Point> resident;  // its steps, if they stay in registers
  };

  static int power_of_two_above(int64_t n) { return std::bit_ceil(static_cast<unsigned>(n)); }

  [[nodiscard]] bool is_along_row() const { return vector_.reduced; }
  [[nodiscard]] int row_lanes() const { return is_along_row() ? 1 : width_; }
  [[nodiscard]] Expr units() const { return sym::product(unit_grid_); }
  [[nodiscard]] Expr steps() const { return sym::product(step_grid_); }
  [[nodiscard]] int teams() const { return kBlockThreads / team_; }
  // The distance between the thread indices of a team's members.
  [[nodiscard]] int spacing() const { return is_along_row() ? 1 : teams(); }

  // How many parts each row needs for the launch to fill the GPU.
  [[nodiscard]] int64_t wanted_parts(int team) const {
    const auto blocks = sym::ceil_div(units(), kBlockThreads / team).constant();
    if (!blocks || *blocks >= job_.gpu.multiprocessors) return 1;
    return kBlocksPerMultiprocessor * job_.gpu.multiprocessors / std::max<int64_t>(*blocks, 1);
  }

  void schedule_teams(int team) {
    schedule_teams(team,
                   sym::max(sym::min(steps() / (team * kStepsPerPart), wanted_parts(team)), 1));
  }

  void schedule_teams(int team, Expr parts) {
    team_ = team;
    parts_ = parts;
    if (parts_ == 1) {
      job_.add_kernel([&](Emitter& kb) { emit(kb, 0, sweeps_.all.size()); });
      return;
    }
    sweeps_.add_partials(job_, units() * parts_ * row_lanes());
    for (size_t i = 0; i < sweeps_.all.size(); ++i)
      job_.add_kernel([&](Emitter& kb) { emit(kb, i, i + 1); });
  }

  Member find_place(Emitter& kb, Expr parts) const {
    const auto task = kb.task_grid({{sym::ceil_div(units(), teams()), parts}});
    const Expr thread = thread_number(kb);
    const Expr given = task[0] * teams() + (is_along_row() ? thread / team_ : thread % teams());
    const Expr unit = kb.bind(kb.index(sym::min(given, units() - 1)), units());
    const std::vector<Expr> place = kb.unflatten(unit, unit_grid_);
    Member own{thread,  thread / spacing() % team_, unit,
               task[1], given - (units() - 1),      place_at(origin_, kept_, place)};
    if (!is_along_row()) own.row = vector_at(own.row, vector_, place.back(), width_);

    const auto each = (steps() / team_).constant();
    if (parts_ == 1 && steps() % team_ == 0 && each && *each * width_ <= kMostResidentElements) {
      for (int64_t i = 0; i < *each; ++i)
        own.resident.push_back(step_at(kb, own.row, i * team_ + own.number));
    }
    return own;
  }

  Point step_at(Emitter& kb, const Point& row, Expr step) const {
    const std::vector<Expr> place = kb.unflatten(kb.bind(kb.index(step), steps()), step_grid_);
    const Point point = place_at(row, reduced_, place);
    return is_along_row() ? vector_at(point, vector_, place.back(), width_) : point;
  }

  // One launch, which runs the sweeps from `begin` up to `end`.
  void emit(Emitter& kb, size_t begin, size_t end) const {
    const size_t last = sweeps_.all.size() - 1;
    const std::vector<const Store*>& stores = sweeps_.all[last].stores;
    Member own = find_place(kb, begin == last && stores.empty() ? 1 : parts_);
    for (size_t i = 0; i < std::min(end, last); ++i) {
      const Sweep& sweep = sweeps_.all[i];
      const Values totals = i < begin ? add_partials(kb, sweep, own) : add_steps(kb, sweep, own);
      for (size_t r = 0; r < totals.size(); ++r) {
        const Reduction& reduction = sweep.reductions[r];
        const Value total = reduce_in_team(kb, totals[r], reduction.op, own.thread);
        own.row.values.emplace(reduction.result, total);
        for (Point& point : own.resident) point.values.emplace(reduction.result, total);
        if (i < begin || parts_ == 1) continue;
        kb.when_less(sym::max(own.spare, own.number), 1,
                     [&] { reduction.store_partial(kb, own.unit * parts_ + own.part, total); });
      }
    }
    if (end <= last) return;
    kb.when_less(own.spare, 1, [&] {
      const auto write = [&](Point& point) {
        for (const Store* store : stores) kb.write(*store, point);
      };
      for (Point& point : own.resident) write(point);
      if (own.resident.empty() && !stores.empty()) {
        kb.loop(own_steps(own), [&](Expr i) {
          Point point = own_step(kb, own, i);
          write(point);
        });
      }
      kb.when_less(own.part + own.number, 1, [&] {
        for (const Store* store : sweeps_.row_stores) kb.write(*store, own.row);
      });
    });
  }

  // The threads of all parts take turns, so that a warp reads consecutive memory.
  [[nodiscard]] Expr own_steps(const Member& own) const {
    return sym::ceil_div(steps() - (own.part * team_ + own.number), parts_ * team_);
  }

  Point own_step(Emitter& kb, const Member& own, Expr i) const {
    return step_at(kb, own.row, (i * parts_ + own.part) * team_ + own.number);
  }

  Values add_steps(Emitter& kb, const Sweep& sweep, Member& own) const {
    const auto add_run = [&](const Span& run) {
      return sweep.accumulate(kb, width_, [&](const Sweep::Add& add) {
        kb.loop(run.count, [&](Expr i) {
          Point point = own_step(kb, own, run.first + i);
          add(sweep.terms(kb, point, is_along_row()));
        });
      });
    };
    const Values totals = sweep.accumulate(kb, width_, [&](const Sweep::Add& add) {
      for (Point& point : own.resident) add(sweep.terms(kb, point, is_along_row()));
      if (!own.resident.empty()) return;
      const Span all = Span::whole({0, own_steps(own)});
      if (sym::proves_le(steps(), parts_ * team_ * kStepsPerRun)) {
        add(add_run(all));
      } else {
        kb.loop(all.pieces(kStepsPerRun),
                [&](Expr i) { add(add_run(all.piece(i, kStepsPerRun))); });
      }
    });
    return is_along_row() ? sweep.fold(totals) : totals;
  }

  Values add_partials(Emitter& kb, const Sweep& sweep, const Member& own) const {
    return sweep.accumulate(kb, row_lanes(), [&](const Sweep::Add& add) {
      kb.loop(sym::ceil_div(parts_ - own.number, team_), [&](Expr i) {
        add(sweep.load_partials(kb, own.unit * parts_ + i * team_ + own.number, row_lanes()));
      });
    });
  }

  Value reduce_in_team(Emitter& kb, Value x, graph::Op op, Expr thread) const {
    const int reach = team_ == 1 ? 1 : spacing() * team_;
    x = reduce_in_warp(x, op, spacing(), std::min(reach, kWarpThreads));
    if (reach <= kWarpThreads) return x;

    const Pointer board = kb.scratch(storage_type(x.dtype()), kBlockThreads * x.lanes());
    kb.store_vector(board + thread * x.lanes(), to_storage(x, x.dtype()));
    barrier(kb);
    const auto from_warp = [&](int warp) {
      const Expr other = thread / reach * reach + warp * kWarpThreads + thread % kWarpThreads;
      return from_storage(kb.load_vector(board + other * x.lanes(), x.lanes()), x.dtype());
    };
    Value total = from_warp(0);
    for (int warp = 1; warp < reach / kWarpThreads; ++warp)
      total = combine(op, total, from_warp(warp));
    return total;
  }

  Job& job_;
  Sweeps sweeps_;
  Point origin_;
  Axis vector_;
  int width_ = 1;
  std::vector<Axis> kept_;     // but for `vector_`
  std::vector<Axis> reduced_;  // likewise
  std::vector<Expr> unit_grid_;
  std::vector<Expr> step_grid_;

  int team_ = 1;  // of the launch in hand
  Expr parts_ = 1;
};

}  // namespace

void schedule_rows(Job& job) { Rows(job).schedule(); }

}  // namespace fw::lower::cuda
