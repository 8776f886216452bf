#include "lower/cuda/tile.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "lower/convert.h"

namespace fw::lower::cuda {
namespace {

using kernel::kCopyBytes;

// A tile, cut into vectors along one axis and dealt out to the threads round-robin.
class Deal {
 public:
  // The tile covers `length` places of the axis, from `first` on.
  struct Side {
    Axis axis;
    Expr first;
    int length = 0;
  };

  // One thread's vector of the tile.
  struct Share {
    Expr run;    // its place in the tile
    Expr start;  // likewise
    Expr count;  // of its lanes that lie in the matrix: maybe 0
    Point point;
  };

  Deal(Expr thread, Point batch, const Side& outer, const Side& inner, int width)
      : thread_(thread), batch_(std::move(batch)), outer_(outer), inner_(inner), width_(width) {}

  [[nodiscard]] int vectors() const { return outer_.length * inner_.length / width_; }
  [[nodiscard]] int turns() const { return (vectors() + kBlockThreads - 1) / kBlockThreads; }

  [[nodiscard]] Share share(Expr turn) const {
    const Expr number = turn * kBlockThreads + thread_;
    const int across = inner_.length / width_;
    const Expr run = number / across;
    const Expr start = number % across * width_;
    const Expr row = outer_.first + run;
    const Expr column = inner_.first + start;
    const Expr active = room(inner_, column, width_);
    const Point point =
        batch_.with(outer_.axis.index, row).along(inner_.axis.index, column, {width_, active});
    return {run, start, sym::min(active, room(outer_, row, 1) * width_), point};
  }

  // Not every thread has a vector in the last turn.
  void on_turn(Emitter& kb, Expr turn, const std::function<void(Share)>& body) const {
    kb.when_less(turn * kBlockThreads + thread_, vectors(), [&] { body(share(turn)); });
  }

  void in_a_loop(Emitter& kb, const std::function<void(Share)>& body) const {
    kb.loop(turns(), [&](Expr turn) { on_turn(kb, turn, body); });
  }

 private:
  // Callers keep a tile's corner inside the matrix, unless that is empty.
  static Expr room(const Side& side, Expr place, int most) {
    const bool is_whole =
        side.axis.extent % side.length == 0 && sym::proves_lt(0, side.axis.extent);
    return is_whole ? most : sym::max(sym::min(side.axis.extent - place, most), 0);
  }

  Expr thread_;
  Point batch_;
  Side outer_;
  Side inner_;
  int width_;
};

// The memory that holds the elements just as the tile wants them, if there is such.
std::optional<Access> plain_source(const Scalars& scalars, const Factor& factor, DType dtype) {
  const Scalar& scalar = scalars[factor.element];
  if (scalar.kind != Scalar::Kind::Load || scalar.access.dtype != dtype) return std::nullopt;
  const Expr axis = factor.runs_along_depth ? factor.depth.index : factor.lines.index;
  const int width = kCopyBytes / static_cast<int>(size_of(dtype));
  const bool is_consecutive = Traffic(scalars, {}).has_step(scalar.access, axis, width, 1);
  return is_consecutive ? std::optional(scalar.access) : std::nullopt;
}

}  // namespace

Factor::Factor(const Scalars& scalars, ScalarId source, const Axis& line_axis,
               const Axis& depth_axis)
    : element(source), lines(line_axis), depth(depth_axis) {
  const Traffic traffic(scalars, {element});
  const int width = vector_width(traffic);
  runs_along_depth =
      traffic.gather_cost(depth.index, width) <= traffic.gather_cost(lines.index, width);
}

int Tile::pitch() const {
  return (runs_along_depth ? steps : lines) + (kCopyBytes / static_cast<int>(size_of(dtype)));
}

int Tile::bytes() const {
  return (runs_along_depth ? lines : steps) * pitch() * static_cast<int>(size_of(dtype));
}

Tile Tile::placed(Emitter& kb, const Pointer& start, Expr offset) const {
  Tile result = *this;
  result.data = {kb.address(start + offset), storage_type(dtype)};
  return result;
}

Pointer Tile::at(Expr line, Expr step) const {
  return data + (runs_along_depth ? line * pitch() + step : step * pitch() + line);
}

Tile tile_for(const Factor& factor, DType dtype, int lines, int steps) {
  return {dtype, lines, steps, factor.runs_along_depth};
}

void fill(Emitter& kb, Expr thread, const Tile& tile, const Factor& factor, const Point& batch,
          Expr first_line, Expr first_step) {
  Deal::Side outer{factor.lines, first_line, tile.lines};
  Deal::Side inner{factor.depth, first_step, tile.steps};
  if (!tile.runs_along_depth) std::swap(outer, inner);
  const int64_t size = size_of(tile.dtype);
  const int width = vector_width(size);
  const Deal deal(thread, batch, outer, inner, width);
  const auto place = [&](const Deal::Share& share) {
    return tile.data + (share.run * tile.pitch() + share.start);
  };

  const auto compute = [&] {
    deal.in_a_loop(kb, [&](Deal::Share share) {
      const Value zero = kb.bits(tile.data.dtype, 0);
      const kernel::Variable stored = kb.variable(splat(zero, width));
      kb.when_less(0, share.count, [&] {
        const Value element = to_storage(kb.value(factor.element, share.point), tile.dtype);
        const auto active = kb.mask(share.point.lanes);
        kb.set(stored, active ? select(*active, element, zero) : element);
      });
      kb.store_vector(place(share), kb.get(stored));
    });
  };
  const auto source = plain_source(kb.scalars(), factor, tile.dtype);
  if (!source || width * size != kCopyBytes) {
    compute();
    return;
  }

  const auto origin = [&](const Deal::Share& share) {
    return kb.locate(*source, share.point) + -share.point.lanes.index();
  };
  const auto copy = [&] {
    for (int turn = 0; turn < deal.turns(); ++turn) {
      deal.on_turn(kb, turn, [&](const Deal::Share& share) {
        start_copy(kb, place(share), origin(share), share.count * size);
      });
    }
  };
  if (std::ranges::all_of(std::views::iota(0, deal.turns()), [&](int turn) {
        return kb.is_aligned(origin(deal.share(turn)), kCopyBytes);
      })) {
    copy();
    return;
  }

  // Only the running kernel knows whether the runs are aligned.
  Value addresses = kb.index(0);
  for (int turn = 0; turn < deal.turns(); ++turn)
    addresses = addresses | bitcast(kb.address(origin(deal.share(turn))), DType::I64);
  const Value is_aligned = equal(addresses & (kCopyBytes - 1), 0);
  kb.when(is_aligned, copy);
  kb.when(~is_aligned, compute);
}

void run_epilogue(Emitter& kb, Expr thread, const Tile& tile, Job& job, const Point& batch,
                  Expr first_row, Expr first_column) {
  const std::vector<Axis>& axes = job.group.axes;
  const ScalarId anchor = job.scalars.element(job.group.anchor.value(), {});
  const Traffic traffic(job.scalars, {}, job.scalars.stores());
  const int width = vector_width(traffic);
  Deal::Side outer{axes[axes.size() - 2], first_row, tile.lines};
  Deal::Side inner{axes.back(), first_column, tile.steps};
  const bool goes_down =
      traffic.gather_cost(outer.axis.index, width) < traffic.gather_cost(inner.axis.index, width);
  if (goes_down) std::swap(outer, inner);

  Deal(thread, batch, outer, inner, width).in_a_loop(kb, [&](Deal::Share share) {
    kb.when_less(0, share.count, [&] {
      const Lanes lanes{width};
      const Expr along = share.start + lanes.index();
      const Pointer sums = goes_down ? tile.at(along, share.run) : tile.at(share.run, along);
      share.point.values.emplace(anchor, kb.load(sums, lanes));
      for (const Store& store : job.scalars.stores()) kb.write(store, share.point);
    });
  });
}

}  // namespace fw::lower::cuda
