#include "lower/cpu/segments.h"

#include <array>

#include "base/format.h"
#include "graph/packed_codes.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

// Of a segment. Each panel meets all their records again, so those should stay in L2.
constexpr int64_t kMostRows = 128;

}  // namespace

Segments::Segments(Job& job, Axis rows, int rows_per_tile, std::optional<Axis> experts)
    : rows_(rows),
      rows_per_tile_(rows_per_tile),
      experts_(experts),
      capacity_(balanced_length(experts_ ? sym::min(rows_.extent, kMostRows) : rows_.extent,
                                kMostRows, rows_per_tile)) {
  if (!experts_) return;
  const graph::Value chosen = job.graph[job.group.anchor.value()].operands[graph::kRowExperts];
  const ScalarId expert_of_row = job.scalars.element(chosen, {rows_.index});
  table_ = job.pack_operand(graph::kRowExperts,
                            fmt::format("segments {} {}", rows_per_tile, experts_->extent), I64,
                            1 + most_segments() * FieldCount + tiles() * rows_per_tile,
                            [&](Emitter& kb, fusion::BufferId table) {
                              table_ = table;
                              emit_sort(kb, expert_of_row);
                            });
}

// The most pieces of this length that the rows can make. Each expert's last one may be short, but
// none is empty.
Expr Segments::pieces(Expr length) const {
  const Expr shortfall = (experts_ ? experts_->extent : 1) * (length - 1);
  const Expr most = (rows_.extent + shortfall) / length;
  return experts_ ? sym::min(rows_.extent, most) : most;
}

Expr Segments::tiles() const { return pieces(rows_per_tile_); }

Pointer Segments::count(Emitter& kb) const { return kb.buffer(table_, I64); }

Pointer Segments::entry(Emitter& kb, Expr segment, Field field) const {
  return count(kb) + (1 + segment * FieldCount + field);
}

Pointer Segments::order(Emitter& kb, Expr place) const {
  return entry(kb, most_segments(), Expert) + place;
}

// A counting sort, in one task.
void Segments::emit_sort(Emitter& kb, ScalarId expert_of_row) const {
  kb.task_grid({});
  const Expr experts = experts_.value().extent;
  const Pointer chosen = kb.scratch(I64, rows_.extent);
  const Pointer counters = kb.scratch(I64, experts);
  const auto take = [&](Expr expert) {
    const Value before = kb.load(counters + expert);
    kb.store(counters + expert, before + 1);
    return before;
  };

  kb.loop(experts, [&](Expr expert) { kb.store(counters + expert, kb.index(0)); });
  kb.loop(rows_.extent, [&](Expr i) {
    const Expr expert = clamped(kb, expert_of_row, Point().with(rows_.index, i), 0, experts - 1);
    kb.store(chosen + i, kb.index(expert));
    take(expert);
  });

  const kernel::Variable next_segment = kb.variable(kb.index(0));
  const kernel::Variable next_tile = kb.variable(kb.index(0));
  kb.loop(experts, [&](Expr expert) {
    const Span own{rows_.index, 0, kb.bind(kb.load(counters + expert), rows_.extent + 1)};
    kb.store(counters + expert, kb.get(next_tile) * rows_per_tile_);
    kb.loop(own.pieces(capacity_), [&](Expr piece) {
      const Expr segment = kb.bind(kb.get(next_segment), most_segments());
      const Span rows = own.piece(piece, capacity_);
      kb.store(entry(kb, segment, Expert), kb.index(expert));
      kb.store(entry(kb, segment, FirstTile), kb.get(next_tile));
      kb.store(entry(kb, segment, Rows), kb.index(rows.count));
      kb.set(next_segment, kb.index(segment + 1));
      kb.set(next_tile, kb.get(next_tile) + kb.index(rows.pieces(rows_per_tile_)));
    });
  });
  kb.store(count(kb), kb.get(next_segment));

  kb.loop(rows_.extent, [&](Expr i) {
    const Value place = take(kb.bind(kb.load(chosen + i), experts));
    kb.store(order(kb, kb.bind(place, tiles() * rows_per_tile_)), kb.index(i));
  });
}

void Segments::for_tasks(Emitter& kb, Expr parts,
                         const std::function<void(Segment, Expr)>& body) const {
  const Expr most = most_segments();
  if (!experts_) {
    const std::vector<Expr> place = kb.task_grid(std::array{most, parts});
    const Span own = Span::whole(rows_).piece(place[0], capacity_);
    body({Point(), place[0] * (capacity_ / rows_per_tile_), own.count}, place[1]);
    return;
  }
  // There are tasks for the most segments. Those with no work are spread evenly among the rest, so
  // that the threads' shares are alike.
  const Expr task = kb.task_grid(std::array{most * parts}).front();
  const Expr segments = kb.bind(kb.load(count(kb)), most + 1);
  const Expr number = task * segments / most;
  kb.when_less(number, (task + 1) * segments / most, [&] {
    const std::vector<Expr> place =
        kb.unflatten(kb.bind(kb.index(number), most * parts), std::array{most, parts});
    const auto read = [&](Field field, Expr extent) {
      return kb.bind(kb.load(entry(kb, place[0], field)), extent);
    };
    body({Point().with(experts_->index, read(Expert, experts_->extent)), read(FirstTile, tiles()),
          read(Rows, capacity_ + 1)},
         place[1]);
  });
}

Expr Segments::row(Emitter& kb, const Segment& segment, Expr i) const {
  const Expr place = segment.first_tile * rows_per_tile_ + i;
  return experts_ ? kb.bind(kb.load(order(kb, place)), rows_.extent) : place;
}

void Segments::run_epilogue(Emitter& kb, ScalarId anchor, const Segment& segment,
                            const Span& columns, const Block& sums, int width) const {
  if (!experts_) {
    const Span rows{rows_.index, row(kb, segment, 0), segment.rows, capacity_};
    cpu::run_epilogue(kb, anchor, segment.point, rows, columns, sums, width);
    return;
  }
  kb.loop(segment.rows, [&](Expr i) {
    cpu::run_epilogue(kb, anchor, segment.point.with(rows_.index, row(kb, segment, i)),
                      Span::whole({0, 1}), columns, {sums.at(i, 0), sums.pitch}, width);
  });
}

}  // namespace fw::lower::cpu
