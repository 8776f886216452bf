// Elementwise work. A task takes one piece of the vector axis in each of several rows.
//
// Where some access is consecutive along another axis than the vectors', that axis is their
// *companion*, and the two are swapped in registers:
//
//   a few elements, as a pixel's channels   unrolled: loads are deinterleaved, stores interleaved
//   any other                               tiled: a block of the load is transposed in scratch
#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <optional>

#include "lower/convert.h"
#include "lower/cpu/block.h"
#include "lower/cpu/job.h"
#include "lower/cpu/pieces.h"
#include "lower/split_axes.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

// A tile reads and writes whole cache lines, and stays in L1.
constexpr int64_t kTileRows = 32;
constexpr int64_t kTileColumns = 128;
constexpr int64_t kShortRow = 64;
// Beyond this cost, more copies of the body take long to compile and gain little.
constexpr int kCostliestUnrolled = 160;

// Lane i of line j goes to place i * lines + j.
Value interleaved(Values lines) {
  const int count = static_cast<int>(lines.size());
  const int width = lines.front().lanes();
  while (lines.size() > 2) {
    std::vector<int> both(2 * static_cast<size_t>(lines.front().lanes()));
    std::iota(both.begin(), both.end(), 0);
    Values pairs;
    for (size_t i = 0; i < lines.size(); i += 2)
      pairs.push_back(shuffle(lines[i], lines[std::min(i + 1, lines.size() - 1)], both));
    lines = pairs;
  }
  std::vector<int> picks(static_cast<size_t>(count) * width);
  for (int i = 0; i < count * width; ++i) picks[i] = (i % count * width) + (i / count);
  return shuffle(lines.front(), lines.back(), std::move(picks));
}

class Map {
 public:
  explicit Map(Job& job) : job_(job), stores_(job.scalars.stores()), pieces_(job.scalars) {
    const std::vector<Axis> axes = split_axes(job.scalars, job.group.axes);
    const Traffic traffic(job.scalars, {}, stores_);
    lanes_ = job.target.lanes(DType::F32);
    const auto loops = traffic.arrange(axes, lanes_);
    origin_ = loops.origin;
    outer_ = loops.axes;
    inner_ = outer_[loops.vector];
    outer_.erase(outer_.begin() + static_cast<ptrdiff_t>(loops.vector));

    choose_unrolled(traffic);
    if (unrolled_.extent == 1 && pieces_.empty()) choose_tiled(traffic);
    choose_width(traffic);
    grain_ = elements_per_task(traffic.cost()) / std::bit_ceil<uint64_t>(copies());
    job.hide_outermost(outer_);
  }

  void emit(Emitter& kb) const {
    // A line that is half streamed and half stored is slower than either.
    if (pieces_.empty()) job_.stream_large_writes(kb);
    transposed_.empty() ? emit_rows(kb) : emit_tiles(kb);
  }

 private:
  using Blocks = std::map<ScalarId, Pointer>;  // where each transposed load has column 0 of a row

  [[nodiscard]] int copies() const { return static_cast<int>(unrolled_.extent.constant().value()); }

  // Whether the access walks along `axis` first, and only then along the vectors.
  [[nodiscard]] bool is_turned(const Traffic& traffic, const Access& access,
                               const Axis& axis) const {
    return traffic.has_step(access, axis.index, lanes_, 1) &&
           !traffic.has_step(access, inner_.index, lanes_, 0) &&
           !traffic.has_step(access, inner_.index, lanes_, 1);
  }

  void choose_unrolled(const Traffic& traffic) {
    const auto found = std::ranges::find_if(outer_, [&](const Axis& axis) {
      const int64_t extent = axis.extent.constant().value_or(kernel::kDensestStride + 1);
      return extent <= kernel::kDensestStride &&
             extent * traffic.cost() <= 2 * kCostliestUnrolled &&
             std::ranges::any_of(traffic.accesses(),
                                 [&](const Access& x) { return is_turned(traffic, x, axis); });
    });
    // A later copy's loads must not follow an earlier one's stores to the same buffer.
    if (found == outer_.end() || traffic.updates_in_place()) return;
    unrolled_ = *found;
    outer_.erase(found);
  }

  void choose_tiled(const Traffic& traffic) {
    const Scalars& scalars = job_.scalars;
    for (auto axis = outer_.begin(); axis != outer_.end(); ++axis) {
      for (const ScalarId id : scalars.closure(scalars.stored_values())) {
        const Scalar& load = scalars[id];
        if (load.kind == Scalar::Kind::Load && load.access.dtype != DType::Bool &&
            !scalars.is_indirect(load.access.offset) && is_turned(traffic, load.access, *axis)) {
          transposed_.push_back(id);
        }
      }
      if (transposed_.empty()) continue;
      tiled_ = *axis;
      outer_.erase(axis);
      return;
    }
  }

  void choose_width(const Traffic& traffic) {
    if (!pieces_.has_runs_along(inner_.index)) {
      width_ = lanes_ = 1;
      return;
    }
    may_overlap_ = !traffic.updates_in_place() && traffic.is_affine(inner_.index);
    // Two vectors at a time hide the latency of a long chain, such as a polynomial's.
    const bool doubles = pieces_.empty() && copies() == 1 && traffic.cost() <= kCostliestUnrolled &&
                         traffic.gather_cost(inner_.index, lanes_) == 0;
    const int filling = job_.target.vector_bytes / static_cast<int>(traffic.widest_element());
    width_ = std::max(doubles ? 2 * lanes_ : lanes_, copies() == 1 ? filling : 0);

    // Only many short rows repay a loop that knows its length.
    const bool has_rows = !outer_.empty() || !transposed_.empty();
    if (inner_.extent == 1 || (has_rows && sym::proves_le(inner_.extent, kShortRow))) {
      width_ = may_overlap_ ? fill_width(width_, lanes_, inner_.extent)
                            : fit_width(lanes_, inner_.extent);
    } else {
      inner_.extent = job_.argument(inner_.extent);
    }
    lanes_ = pieces_.has_thin_edge(inner_.index) ? 1 : std::min(lanes_, width_);
  }

  void emit_rows(Emitter& kb) const {
    const Span columns = Span::whole(inner_);
    const Span rows = Span::whole({0, sym::product(extents_of(outer_))});
    const Expr rows_per_task = grain_ / sym::max(sym::min(inner_.extent, grain_), 1);
    const auto task = kb.task_grid({{rows.pieces(rows_per_task), columns.pieces(grain_)}});
    const auto emit_run = [&](const Span& run) {
      for_places(
          kb, rows.piece(task[0], rows_per_task), extents_of(outer_),
          [&](const auto& place) { emit_row(kb, place_at(origin_, outer_, place), run, {}); });
    };
    const Span own_columns = columns.piece(task[1], grain_);
    width_ == 1 ? emit_run(own_columns) : pieces_.for_runs(kb, own_columns, emit_run);
  }

  void emit_tiles(Emitter& kb) const {
    const Span all_rows = Span::whole(tiled_);
    const Span all_columns = Span::whole(inner_);
    std::vector<Expr> grid = extents_of(outer_);
    grid.insert(grid.end(), {all_rows.pieces(kTileRows), all_columns.pieces(kTileColumns)});
    const Span tiles = Span::whole({0, sym::product(grid)});
    const Expr area = sym::min(tiled_.extent, kTileRows) * sym::min(inner_.extent, kTileColumns);
    const Expr tiles_per_task = sym::max(grain_ / sym::max(area, 1), 1);
    const int side = job_.target.lanes(DType::F32);

    const Span own = tiles.piece(kb.task_grid({{tiles.pieces(tiles_per_task)}})[0], tiles_per_task);
    for_places(kb, own, grid, [&](const std::vector<Expr>& place) {
      const Point point = place_at(origin_, outer_, place);
      const Span rows = all_rows.piece(place[outer_.size()], kTileRows);
      const Span columns = all_columns.piece(place.back(), kTileColumns);
      Blocks blocks;
      for (const ScalarId id : transposed_) {
        const DType dtype = compute_type(job_.scalars[id].access.dtype);
        const Block block = scratch_block(kb, dtype, kTileRows, kTileColumns, side);
        pack(kb, {id}, point, rows, columns, block, side);
        blocks.emplace(id, block.data + -columns.first);
      }
      kb.loop(rows.count, [&](Expr i) {
        Blocks lines = blocks;
        for (auto& [id, line] : lines) line = line + i * kTileColumns;
        emit_row(kb, point.with(rows.axis, rows.first + i), columns, lines);
      });
    });
  }

  // Whole vectors, and then a loop of narrow ones for whatever they leave.
  void emit_row(Emitter& kb, Point row, const Span& run, const Blocks& lines) const {
    kb.hoist(job_.scalars.stored_values(), row, {inner_.index, unrolled_.index});
    const auto vectors = [&](bool is_interior) {
      const Expr count = may_overlap_ ? sym::ceil_div(run.count, width_) : run.count / width_;
      const bool is_ragged = may_overlap_ && run.count % width_ != 0;
      kb.when_less(width_ - 1, run.count, [&] {
        kb.loop(count, [&](Expr number) {
          const Expr j =
              is_ragged ? sym::min(number * width_, run.count - width_) : number * width_;
          Point point = row;
          point.is_interior = is_interior;
          emit_vector(kb, point, run.first + j, {width_}, lines);
        });
      });
    };
    const auto is_interior = width_ > 1 && copies() == 1
                                 ? pieces_.is_interior(kb, row.with(run.axis, run.first))
                                 : std::nullopt;
    if (is_interior) {
      kb.when(*is_interior, [&] { vectors(true); });
      kb.when(~*is_interior, [&] { vectors(false); });
    } else {
      vectors(false);
    }

    const Expr rest = may_overlap_ ? run.count : run.count % width_;
    kb.when_less(rest, width_, [&] {
      kb.loop(width_ == 1 ? 0 : sym::ceil_div(rest, lanes_), [&](Expr number) {
        const Expr j = run.count - rest + number * lanes_;
        emit_vector(kb, row, run.first + j, {lanes_, sym::min(rest - number * lanes_, lanes_)},
                    lines);
      });
    });
  }

  void emit_vector(Emitter& kb, const Point& row, Expr first, const Lanes& lanes,
                   const Blocks& lines) const {
    std::vector<Point> points;
    while (std::ssize(points) < copies()) {
      points.push_back(
          row.along(inner_.index, first, lanes).with(unrolled_.index, std::ssize(points)));
      for (const auto& [id, line] : lines)
        points.back().values.emplace(id, kb.load(line + (first + lanes.index()), lanes));
    }
    // With no store between them, the code generator merges the copies' equal loads.
    for (Point& point : points) {
      for (const Store& store : stores_) kb.value(store.value, point);
    }
    for (const Store& store : stores_) write_copies(kb, store, points);
  }

  void write_copies(Emitter& kb, const Store& store, std::vector<Point>& points) const {
    const Lanes lanes = points.front().lanes;
    const Expr offset = store.destination.offset;
    if (copies() == 1 || lanes.width == 1 || kb.mask(lanes) ||
        sym::coefficient(offset, unrolled_.index) != Expr(1) ||
        sym::coefficient(offset, inner_.index) != unrolled_.extent) {
      for (Point& point : points) kb.write(store, point);
      return;
    }
    Values lines;
    for (Point& point : points) {
      lines.push_back(
          splat(to_storage(kb.value(store.value, point), store.destination.dtype), lanes.width));
    }
    kb.store_vector(kb.locate(store.destination, points.front()) + -copies() * lanes.index(),
                    interleaved(lines));
  }

  Job& job_;
  const std::vector<Store>& stores_;
  Pieces pieces_;

  Point origin_;
  std::vector<Axis> outer_;
  Axis inner_;
  Axis unrolled_{0, 1};
  Axis tiled_{0, 1};
  std::vector<ScalarId> transposed_;  // the loads that go through a tile

  int width_ = 1;
  int lanes_ = 1;  // of the narrow vectors
  // Whether a row's last vector may step back over the one before, and so need no mask.
  bool may_overlap_ = false;
  Expr grain_;
};

}  // namespace

void schedule_map(Job& job) {
  const Map map(job);
  job.add_launch([&](Emitter& kb) { map.emit(kb); });
}

}  // namespace fw::lower::cpu
