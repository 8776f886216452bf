// A stable merge sort, bottom up and without branches. One task sorts each sequence. A merge keeps
// only as many rows as the result wants, so the lowest k of n take time n log k.
#include <bit>

#include "lower/cpu/job.h"
#include "lower/loops.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kRowsPerTask = 512;
constexpr int64_t kMostPasses = 62;

Value smaller(Value a, Value b) { return select(a < b, a, b); }

class Sort {
 public:
  explicit Sort(Job& job)
      : job_(job),
        batch_(job.group.axes.begin(), job.group.axes.end() - 1),
        wanted_(job.group.axes.back()) {
    const graph::Value keys = job.graph[job.group.anchor.value()].operands[0];
    const graph::Type& type = job.graph[keys].type;
    rows_ = fusion::make_axis("row", type.shape[type.rank() - 2]);
    columns_ = fusion::make_axis("column", type.shape.back());
    fusion::Index index = job.group.index();
    index.back() = rows_.index;
    index.push_back(columns_.index);
    key_ = job.scalars.element(keys, index);
    dtype_ = type.dtype;
  }

  void emit(Emitter& kb) const {
    const Expr n = rows_.extent;
    const Span all = Span::whole({0, sym::product(extents_of(batch_))});
    const Expr per_task = sym::max(kRowsPerTask / sym::max(n, 1), 1);
    const Span own = all.piece(kb.task_grid({{all.pieces(per_task)}})[0], per_task);
    // Each pass merges from one half into the other. A merge reads one element past its runs.
    const Rows both{kb.scratch(dtype_, 2 * n + 1), kb.scratch(DType::I64, 2 * n + 1)};
    const Expr passes = count_passes(kb);

    kb.loop(own.count, [&](Expr i) {
      const Point point = place_at({}, batch_, kb.unflatten(own.first + i, extents_of(batch_)));
      kb.loop(n, [&](Expr row) {
        kb.store(both.keys + row, key(kb, point, row, 0));
        kb.store(both.positions + row, kb.index(row));
      });
      kb.loop(passes, [&](Expr pass) {
        const Expr run = kb.bind(kb.index(1) << kb.index(pass), n);
        kb.loop(sym::ceil_div(n, 2 * run), [&](Expr pair) {
          merge(kb, point, both + pass % 2 * n, both + (pass + 1) % 2 * n, pair * 2 * run, run);
        });
      });
      const Access result = access_to(job_.group.result.value(), DType::I64, job_.group.index());
      kb.loop(wanted_.extent, [&](Expr j) {
        kb.store(kb.locate(result, point.with(wanted_.index, j)),
                 kb.load(both.positions + (passes % 2 * n + j)));
      });
    });
  }

 private:
  // Each row's first key, and where the row came from.
  struct Rows {
    Pointer keys;
    Pointer positions;

    Rows operator+(Expr count) const { return {keys + count, positions + count}; }
  };

  Expr count_passes(Emitter& kb) const {
    if (const auto n = rows_.extent.constant()) {
      return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(*n - 1, 0)));
    }
    const auto count = kb.variable(kb.index(0));
    kb.loop(kMostPasses, [&](Expr pass) {
      const Value unfinished = (kb.index(1) << kb.index(pass)) < kb.index(rows_.extent);
      kb.set(count, kb.get(count) + convert(unfinished, DType::I64));
    });
    return kb.bind(kb.get(count), kMostPasses + 1);
  }

  Value key(Emitter& kb, const Point& point, Expr row, Expr column) const {
    Point place = point.with(rows_.index, row).with(columns_.index, column);
    return kb.value(key_, place);
  }

  // Merges the run at `start` with the one that follows it, which may be short or empty.
  void merge(Emitter& kb, const Point& point, const Rows& from, const Rows& to, Expr start,
             Expr run) const {
    const Value n = kb.index(rows_.extent);
    const Value kept = kb.index(sym::min(run, wanted_.extent));
    const Value middle = smaller(kb.index(start + run), n);
    const Value left_end = smaller(kb.index(start) + kept, n);
    const Value right_end = smaller(middle + kept, n);
    const Value length =
        smaller(left_end - kb.index(start) + right_end - middle, kb.index(wanted_.extent));

    const auto left = kb.variable(kb.index(start));
    const auto right = kb.variable(middle);
    kb.loop(kb.bind(length, rows_.extent + 1), [&](Expr step) {
      const Value i = kb.get(left);
      const Value j = kb.get(right);
      const Rows a = from + kb.bind(i, rows_.extent + 1);
      const Rows b = from + kb.bind(j, rows_.extent + 1);
      const Value both_remain = (i < left_end) & (j < right_end);
      const Value takes_right =
          select(both_remain, precedes(kb, point, b, a, both_remain), i >= left_end);
      const Rows chosen = from + kb.bind(select(takes_right, j, i), rows_.extent);
      kb.store(to.keys + (start + step), kb.load(chosen.keys));
      kb.store(to.positions + (start + step), kb.load(chosen.positions));
      kb.set(left, i + convert(~takes_right, DType::I64));
      kb.set(right, j + convert(takes_right, DType::I64));
    });
  }

  // The keys after the first are read from the operand, and only to settle a tie.
  Value precedes(Emitter& kb, const Point& point, const Rows& a, const Rows& b,
                 Value are_rows) const {
    const Value first_a = kb.load(a.keys);
    const Value first_b = kb.load(b.keys);
    if (columns_.extent == 1) return first_a < first_b;
    const auto result = kb.variable(first_a < first_b);
    kb.when(are_rows & equal(first_a, first_b), [&] {
      const Expr row_a = kb.bind(kb.load(a.positions), rows_.extent);
      const Expr row_b = kb.bind(kb.load(b.positions), rows_.extent);
      kb.loop(columns_.extent - 1, [&](Expr from_last) {
        const Value x = key(kb, point, row_a, columns_.extent - 1 - from_last);
        const Value y = key(kb, point, row_b, columns_.extent - 1 - from_last);
        kb.set(result, select(equal(x, y), kb.get(result), x < y));
      });
    });
    return kb.get(result);
  }

  const Job& job_;
  std::vector<Axis> batch_;
  Axis wanted_;
  Axis rows_;
  Axis columns_;
  ScalarId key_ = 0;
  DType dtype_ = DType::I64;
};

}  // namespace

void schedule_sort(Job& job) {
  const Sort sort(job);
  job.add_launch([&](Emitter& kb) { sort.emit(kb); });
}

}  // namespace fw::lower::cpu
