// A scan, such as cumsum. If another axis is contiguous in memory, each lane has a row of its own.
// Otherwise a vector is scanned in registers, in log(lanes) steps. A few long rows are then cut
// into parts: one launch totals each part, and the next starts from the totals of those before.
#include <numeric>

#include "kernel/dots.h"
#include "lower/convert.h"
#include "lower/cpu/job.h"
#include "lower/elementwise.h"
#include "lower/loops.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kShortestPart = 16384;
constexpr int64_t kMostParts = 32;
constexpr int64_t kShortestInVectors = 16;

class Scan {
 public:
  explicit Scan(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        reduction_(node_.attributes.combine.value()),
        dtype_(node_.type.dtype),
        // As in PyTorch, sums and products of floats run in float64.
        wide_(is_float(dtype_) && is_arithmetic() ? DType::F64 : compute_type(dtype_)),
        result_{job.scalars.element(node_.operands[0], job.group.index()),
                access_to(job.group.result.value(), dtype_, job.group.index())},
        along_(job.group.axes[node_.attributes.axes[0]]) {
    const Traffic traffic(job.scalars, {}, {result_});
    std::vector<Axis> others = job.group.axes;
    others.erase(others.begin() + node_.attributes.axes[0]);
    const int lanes = 2 * job.target.lanes(dtype_);
    const auto loops = traffic.arrange(others, lanes);
    origin_ = loops.origin;
    outer_ = loops.axes;
    across_ = outer_[loops.vector];
    outer_.erase(outer_.begin() + static_cast<ptrdiff_t>(loops.vector));
    if (traffic.gather_cost(across_.index, lanes) == 0) rows_ = fit_width(lanes, across_.extent);

    grid_ = extents_of(outer_);
    grid_.push_back(sym::ceil_div(across_.extent, rows_));
    units_per_task_ =
        sym::max(elements_per_task(traffic.cost()) / sym::max(along_.extent * rows_, 1), 1);
    if (rows_ > 1 || !may_regroup() || sym::proves_lt(along_.extent, kShortestInVectors)) return;
    steps_ = job.target.lanes(wide_);
    const Expr spare = kMostParts / sym::max(sym::product(grid_), 1);
    parts_ = sym::max(sym::min(along_.extent / kShortestPart, spare), 1);
  }

  void schedule() {
    if (parts_ != 1) {
      totals_ = job_.add_workspace(storage_type(wide_), kMostParts);
      job_.add_launch([&](Emitter& kb) { emit_totals(kb); });
    }
    job_.add_launch([&](Emitter& kb) { emit_scan(kb); });
  }

 private:
  [[nodiscard]] bool is_arithmetic() const {
    return reduction_ == graph::Op::Sum || reduction_ == graph::Op::Prod;
  }

  // Another order would show in float64's last bits, and in where a product overflows.
  [[nodiscard]] bool may_regroup() const {
    return !is_float(dtype_) || !is_arithmetic() ||
           (reduction_ == graph::Op::Sum && dtype_ != DType::F64);
  }

  [[nodiscard]] Span part_of_row(Expr number) const {
    if (parts_ == 1) return Span::whole(along_);
    return Span::whole(along_).piece(number,
                                     sym::ceil_div(along_.extent, parts_ * steps_) * steps_);
  }

  void with_rows(Emitter& kb, const std::vector<Expr>& place,
                 const std::function<void(const Point&)>& body) const {
    const Span rows = Span::whole(across_).piece(place.back(), rows_);
    for_vectors(kb, rows_ == 1 ? 1 : rows.count, rows_, [&](Expr /*always 0*/, const Lanes& lanes) {
      body(place_at(origin_, outer_, place).along(across_.index, rows.first, lanes));
    });
  }

  [[nodiscard]] Pointer total_of(Emitter& kb, const std::vector<Expr>& place, Expr part) const {
    const Expr unit = fusion::offset_of(place, graph::contiguous_strides(grid_));
    return kb.buffer(totals_, storage_type(wide_)) + (unit * parts_ + part);
  }

  // Each lane becomes the total of those up to it.
  Value scan_lanes(Emitter& kb, Value x) const {
    Value none = splat(identity(kb, reduction_, wide_), steps_);
    // LLVM would shift zeros in by vexpand, which on Zen 5 waits for its destination's old value.
    if (steps_ * size_of(wide_) == job_.target.vector_bytes) none = kernel::pinned(none);
    for (int distance = 1; distance < steps_; distance *= 2) {
      std::vector<int> picks(steps_);
      std::iota(picks.begin(), picks.end(), steps_ - distance);
      x = combine(reduction_, shuffle(none, x, std::move(picks)), x);
    }
    return x;
  }

  Value element(Emitter& kb, Point& point) const {
    return splat(convert(kb.value(result_.value, point), wide_), rows_ * steps_);
  }

  // Scans a part, from the total of those before it.
  void run(Emitter& kb, const Point& row, const Span& part, Value start) const {
    const auto total = kb.variable(splat(start, rows_ * steps_));
    for_vectors(kb, part.count, steps_, [&](Expr i, const Lanes& lanes) {
      Point point = steps_ == 1 ? row.with(part.axis, part.first + i)
                                : row.along(part.axis, part.first + i, lanes);
      const Value x = scan_lanes(kb, element(kb, point));
      const Value before = kb.get(total);
      const Value last = steps_ == 1 ? x : shuffle(x, x, std::vector<int>(steps_, steps_ - 1));
      kb.set(total, combine(reduction_, before, last));
      const Value after = convert(combine(reduction_, before, x), compute_type(dtype_));
      kb.store(kb.locate(result_.destination, point), to_storage(after, dtype_), point.lanes);
    });
  }

  // No part follows the last, and all the others are whole vectors.
  void emit_totals(Emitter& kb) const {
    const auto task = kb.task_grid({{sym::product(grid_), parts_ - 1}});
    const std::vector<Expr> place = kb.unflatten(task[0], grid_);
    with_rows(kb, place, [&](const Point& row) {
      const Span part = part_of_row(task[1]);
      const auto totals = kb.variable(splat(identity(kb, reduction_, wide_), steps_));
      kb.loop(part.count / steps_, [&](Expr i) {
        Point point = row.along(part.axis, part.first + i * steps_, {steps_});
        kb.set(totals, combine(reduction_, kb.get(totals), element(kb, point)));
      });
      const Value total = take_lanes(scan_lanes(kb, kb.get(totals)), steps_ - 1, 1);
      kb.store(total_of(kb, place, task[1]), to_storage(total, wide_));
    });
  }

  void emit_scan(Emitter& kb) const {
    const Span units = Span::whole({0, sym::product(grid_)});
    const auto task = kb.task_grid({{units.pieces(units_per_task_), parts_}});
    for_places(kb, units.piece(task[0], units_per_task_), grid_, [&](const auto& place) {
      const auto start = kb.variable(identity(kb, reduction_, wide_));
      kb.loop(task[1], [&](Expr earlier) {
        const Value total = from_storage(kb.load(total_of(kb, place, earlier)), wide_);
        kb.set(start, combine(reduction_, kb.get(start), total));
      });
      with_rows(kb, place,
                [&](const Point& row) { run(kb, row, part_of_row(task[1]), kb.get(start)); });
    });
  }

  Job& job_;
  const graph::Node& node_;
  graph::Op reduction_;
  DType dtype_;
  DType wide_;
  Store result_;
  Axis along_;

  Point origin_;
  std::vector<Axis> outer_;
  Axis across_;
  int rows_ = 1;            // in a vector
  int steps_ = 1;           // likewise; one of the two is 1
  std::vector<Expr> grid_;  // of vectors of rows
  Expr units_per_task_;
  Expr parts_ = 1;
  fusion::BufferId totals_ = 0;
};

}  // namespace

void schedule_scan(Job& job) { Scan(job).schedule(); }

}  // namespace fw::lower::cpu
