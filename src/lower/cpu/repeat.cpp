// `repeat` lists each position as often as its count says, which is the stream compaction behind
// `nonzero`. The counts are cut into parts. One launch sums each part, and that prefix sum tells
// the tasks of the next launch where their output starts.
#include "lower/cpu/job.h"
#include "lower/loops.h"

namespace fw::lower::cpu {
namespace {

constexpr int64_t kShortestPart = 8192;
constexpr int64_t kMostParts = 64;
constexpr int64_t kFlagsPerBlock = 512;

class Repeat {
 public:
  explicit Repeat(Job& job)
      : job_(job),
        node_(job.graph[job.group.anchor.value()]),
        count_(job.scalars.element(node_.operands[0], job.group.index())),
        all_(Span::whole(job.group.axes[0])),
        total_(node_.type.shape[0]),
        part_length_(sym::max(sym::ceil_div(all_.count, kMostParts), kShortestPart)),
        width_(job.target.lanes(DType::I64)),
        subtotals_(job.add_workspace(DType::I64, kMostParts)) {}

  // The last part's subtotal is not computed, since no part follows it.
  void emit_subtotals(Emitter& kb) const {
    const Expr number = kb.task_grid({{sym::max(all_.pieces(part_length_) - 1, 0)}})[0];
    const Span part = all_.piece(number, part_length_);
    const auto sum = kb.variable(splat(kb.index(0), width_));
    for_vectors(kb, part.count, width_, [&](Expr i, const Lanes& lanes) {
      const Value count = count_at(kb, Point().along(all_.axis, part.first + i, lanes));
      const auto active = kb.mask(lanes);
      kb.set(sum, kb.get(sum) + (active ? select(~*active, 0, count) : count));
    });
    kb.store(kb.buffer(subtotals_, DType::I64) + number,
             fold_lanes(kb.get(sum), [](Value a, Value b) { return a + b; }));
  }

  void emit_positions(Emitter& kb) const {
    const Expr number = kb.task_grid({{all_.pieces(part_length_)}})[0];
    const Span part = all_.piece(number, part_length_);
    const auto filled = kb.variable(kb.index(0));
    kb.loop(number, [&](Expr earlier) {
      kb.set(filled, kb.get(filled) + kb.load(kb.buffer(subtotals_, DType::I64) + earlier));
    });
    if (job_.scalars.node(count_).type.dtype == DType::Bool) {
      kb.loop(part.pieces(kFlagsPerBlock),
              [&](Expr block) { append_true(kb, part.piece(block, kFlagsPerBlock), filled); });
      return;
    }
    kb.loop(part.count, [&](Expr i) {
      const Value count = count_at(kb, Point().with(all_.axis, part.first + i));
      append(kb, filled, count, [&](Expr /*j*/, const Lanes&) { return kb.index(part.first + i); });
    });
  }

 private:
  // The count at a point, clamped to the result's size so that no sum overflows.
  Value count_at(Emitter& kb, Point point) const {
    const Value count = kb.value(count_, point);
    if (count.dtype() == DType::Bool) return convert(count, DType::I64);
    return select(count < 0, 0, select(count < kb.index(total_), count, kb.index(total_)));
  }

  // Branch-free compaction: every position is written, and only a true flag advances the end.
  void append_true(Emitter& kb, const Span& flags, kernel::Variable filled) const {
    const Pointer found = kb.scratch(DType::I64, kFlagsPerBlock);
    const auto count = kb.variable(kb.index(0));
    kb.loop(flags.count, [&](Expr i) {
      const Value before = kb.get(count);
      kb.store(found + kb.bind(before, kFlagsPerBlock), kb.index(flags.first + i));
      kb.set(count, before + count_at(kb, Point().with(all_.axis, flags.first + i)));
    });
    append(kb, filled, kb.get(count),
           [&](Expr j, const Lanes& lanes) { return kb.load(found + (j + lanes.index()), lanes); });
  }

  // Writes `count` more elements, or as many as fit.
  void append(Emitter& kb, kernel::Variable filled, Value count,
              const std::function<Value(Expr, const Lanes&)>& element) const {
    const Value start = kb.get(filled);
    const Value room = kb.index(total_) - start;
    kb.set(filled, start + count);
    kb.when(room > 0, [&] {
      const Expr first = kb.bind(start, total_);
      const Expr length = kb.bind(select(count < room, count, room), total_ + 1);
      for_vectors(kb, length, width_, [&](Expr j, const Lanes& lanes) {
        const Access place =
            access_to(job_.group.result.value(), DType::I64, {first + j + lanes.index()});
        kb.store(kb.locate(place, {}), element(j, lanes), lanes);
      });
    });
  }

  const Job& job_;
  const graph::Node& node_;
  ScalarId count_;
  Span all_;
  Expr total_;
  Expr part_length_;
  int width_;
  fusion::BufferId subtotals_;
};

}  // namespace

void schedule_repeat(Job& job) {
  const Repeat repeat(job);
  job.add_launch([&](Emitter& kb) { repeat.emit_subtotals(kb); });
  job.add_launch([&](Emitter& kb) { repeat.emit_positions(kb); });
}

}  // namespace fw::lower::cpu
