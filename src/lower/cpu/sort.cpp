// Sorting and selection. For each sequence, a task does this:
//
//   bound the keys that matter to it     key_bounds.h
//   compact the rows within the bounds   and count those below, which gives the first one's rank
//   sort them                            radix_sort.h, for each 32-bit word from the last
//
// The keys that matter are those near the wanted ranks. If most ranks of a few long sequences are
// wanted, several tasks each take a range of keys, as in a sample sort.
#include "lower/cpu/job.h"
#include "lower/cpu/key_bounds.h"
#include "lower/cpu/radix_sort.h"
#include "lower/elementwise.h"

namespace fw::lower::cpu {
namespace {

using enum DType;
using graph::Op;

constexpr int kLanes = kernel::kCompressLanes;
constexpr int64_t kRowsPerTask = 1024;
// Up to this rank, the groups' minima give a tighter bound than a sample, and a certain one.
constexpr int64_t kMostGroups = 128;
constexpr int64_t kShortestSampled = 384;
constexpr int kDeviations = 4;
// Each part reads all the keys, at about a thirtieth of the cost of sorting them.
constexpr int64_t kMostParts = 8;
constexpr int64_t kShortestPart = 4096;

// An i32 or an i64 with the same order.
Value as_signed(Value key) {
  if (key.dtype() == U32) return bitcast(key, I32) ^ INT32_MIN;
  if (key.dtype() == U64) return bitcast(key, I64) ^ INT64_MIN;
  return key.dtype() == I64 ? key : convert(key, I32);
}

class Sort {
 public:
  explicit Sort(Job& job)
      : job_(job),
        batch_(job.group.axes.begin(), job.group.axes.end() - 1),
        wanted_(job.group.axes.back()) {
    const graph::Node& node = job.graph[job.group.anchor.value()];
    const graph::Type& type = job.graph[node.operands[0]].type;
    rows_ = fusion::make_axis("row", type.shape[type.rank() - 2]);
    columns_ = fusion::make_axis("column", type.shape.back());
    fusion::Index index = job.group.index();
    index.back() = rows_.index;
    index.push_back(columns_.index);
    key_ = job.scalars.element(node.operands[0], index);
    dtype_ = size_of(type.dtype) == 8 ? I64 : I32;
    first_ = graph::first_rank(node);
    end_ = first_ + wanted_.extent;

    const Expr n = rows_.extent;
    has_groups_ = less_equal(end_, kMostGroups) & less_equal(4 * sym::round_up(end_, kLanes), n) &
                  less(0, end_);
    const sym::Condition wants_few = less_equal(2 * wanted_.extent, n);
    is_sampled_ = (!has_groups_) & wants_few & less_equal(kShortestSampled, n);
    const Expr sequences = sym::max(sym::product(extents_of(batch_)), 1);
    parts_ =
        sym::max(sym::min(n / kShortestPart, kMostParts / sequences) * indicator(!wants_few), 1);
  }

  void emit(Emitter& kb) const {
    const Span all = Span::whole({0, sym::product(extents_of(batch_))});
    const Expr per_task = sym::max(kRowsPerTask / sym::max(rows_.extent, 1), 1);
    const auto task = kb.task_grid({{all.pieces(per_task) * sym::min(wanted_.extent, 1), parts_}});
    for_places(kb, all.piece(task[0], per_task), extents_of(batch_),
               [&](const auto& place) { emit_sequence(kb, place_at({}, batch_, place), task[1]); });
  }

 private:
  // Both ends are included.
  struct Bounds {
    kernel::Variable low;
    kernel::Variable high;
  };
  struct Candidates {
    kernel::Variable below;
    kernel::Variable count;
  };

  [[nodiscard]] int words_per_key() const { return dtype_ == I64 ? 2 : 1; }

  Value key(Emitter& kb, const Point& point, Expr row, const Lanes& lanes, Expr column) const {
    Point place = point.with(rows_.index, row).with(columns_.index, column);
    place.lanes = lanes;
    return splat(as_signed(kb.value(key_, place)), lanes.width);
  }

  // Words are numbered from the least significant of a row, and are in unsigned order.
  Value word(Emitter& kb, const Point& point, Expr row, const Lanes& lanes, Expr number) const {
    const Value whole = key(kb, point, row, lanes, columns_.extent - 1 - number / words_per_key());
    if (dtype_ == I32) return whole ^ INT32_MIN;
    return convert(bitcast(whole ^ INT64_MIN, U64) >> bitcast(kb.index(number % 2 * 32), U64), I32);
  }

  void emit_sequence(Emitter& kb, const Point& point, Expr part) const {
    const Value lowest = identity(kb, Op::ReduceMax, dtype_);
    const Value highest = identity(kb, Op::ReduceMin, dtype_);
    const Bounds bounds{kb.variable(lowest), kb.variable(highest)};
    narrow(kb, point, part, bounds);

    RadixSort sorter(kb, rows_.extent);
    const Candidates found{kb.variable(kb.index(0)), kb.variable(kb.index(0))};
    // If a sample has misled, a second attempt takes every row.
    const auto is_missing = kb.variable(kb.bits(Bool, 1));
    kb.loop(1 + indicator(is_sampled_), [&](Expr /*attempt*/) {
      kb.when(kb.get(is_missing), [&] { compact(kb, point, bounds, sorter.entries(), found); });
      const Value below = kb.get(found.below);
      kb.set(is_missing,
             (kb.index(first_) < below) | (below + kb.get(found.count) < kb.index(end_)));
      kb.set(bounds.low, lowest);
      kb.set(bounds.high, highest);
    });

    const Expr below = kb.bind(kb.get(found.below), rows_.extent + 1);
    const Expr count = kb.bind(kb.get(found.count), rows_.extent + 1);
    kb.loop(columns_.extent * words_per_key(), [&](Expr number) {
      const Pointer entries = sorter.entries();
      kb.loop(count * sym::min(number, 1), [&](Expr i) {
        const Value row = position_of(kb.load(entries + i));
        kb.store(entries + i,
                 make_entry(word(kb, point, kb.bind(row, rows_.extent), {}, number), row));
      });
      sorter.sort(count);
    });

    const Pointer sorted = sorter.entries();
    const Expr first = sym::max(first_, below);
    const Access result = access_to(job_.group.result.value(), I64, job_.group.index());
    kb.loop(sym::min(end_, below + count) - first, [&](Expr j) {
      kb.store(kb.locate(result, point.with(wanted_.index, first - first_ + j)),
               position_of(kb.load(sorted + (first - below + j))));
    });
  }

  void narrow(Emitter& kb, const Point& point, Expr part, const Bounds& bounds) const {
    const Keys keys{rows_.extent, dtype_,
                    [&](Expr row, const Lanes& lanes) { return key(kb, point, row, lanes, 0); }};
    kb.when_less(0, indicator(has_groups_),
                 [&] { kb.set(bounds.high, bound_of_lowest(kb, keys, end_)); });
    kb.when_less(1, indicator(is_sampled_) + parts_, [&] {
      const Sample sample(kb, keys);
      kb.when_less(0, indicator(is_sampled_), [&] {
        kb.set(bounds.low, sample.near(first_, -kDeviations).low);
        kb.set(bounds.high, sample.near(end_, kDeviations).high);
      });
      kb.when_less(1, parts_, [&] {
        const Value low = sample.near(part * rows_.extent / parts_, 0).low;
        const Value next = sample.near((part + 1) * rows_.extent / parts_, 0).low;
        const Value is_last = equal(kb.index(part + 1), kb.index(parts_));
        const Value is_empty = equal(low, next) & ~is_last;
        kb.set(bounds.low, select(is_empty, 1, low));
        kb.set(bounds.high, select(is_empty, 0, select(is_last, kb.get(bounds.high), next - 1)));
      });
    });
  }

  void compact(Emitter& kb, const Point& point, const Bounds& bounds, const Pointer& entries,
               const Candidates& found) const {
    const Value low = kb.get(bounds.low);
    const Value high = kb.get(bounds.high);
    kb.set(found.below, kb.index(0));
    kb.set(found.count, kb.index(0));
    for_vectors(kb, rows_.extent, kLanes, [&](Expr i, const Lanes& lanes) {
      const Value leading = key(kb, point, i + lanes.index(), lanes, 0);
      const Value active = kb.mask(lanes).value_or(kb.bits(Bool, 1));
      const Value chosen = active & ~((leading < low) | (high < leading));
      const Value rows = kb.lane_numbers(kLanes) + convert(kb.index(i), I32);
      const Value words = dtype_ == I32 && columns_.extent == 1
                              ? leading ^ INT32_MIN
                              : word(kb, point, i + lanes.index(), lanes, 0);
      const Value before = kb.get(found.count);
      kb.store_vector(entries + kb.bind(before, rows_.extent + 1),
                      make_entry(compress(words, chosen), compress(rows, chosen)));
      kb.set(found.count, before + count(chosen));
      kb.set(found.below, kb.get(found.below) + count(active & (leading < low)));
    });
  }

  const Job& job_;
  std::vector<Axis> batch_;
  Axis wanted_;
  Axis rows_;
  Axis columns_;
  ScalarId key_ = 0;
  DType dtype_ = I64;  // of the keys, once they are signed
  Expr first_;         // the wanted ranks
  Expr end_;

  sym::Condition has_groups_;
  sym::Condition is_sampled_;
  Expr parts_;
};

}  // namespace

void schedule_sort(Job& job) {
  const Sort sort(job);
  job.add_launch([&](Emitter& kb) { sort.emit(kb); });
}

}  // namespace fw::lower::cpu
