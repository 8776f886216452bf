#include "lower/loops.h"

#include <utility>

#include "base/arithmetic.h"

namespace fw::lower {

Span Span::piece(Expr number, Expr length) const {
  const Expr skipped = number * length;
  return {axis, first + skipped, sym::min(length, count - skipped), sym::min(length, capacity)};
}

Expr balanced_length(Expr extent, int64_t longest, int64_t unit) {
  const Expr pieces = sym::max(sym::ceil_div(extent, longest), 1);
  return sym::max(sym::ceil_div(extent, pieces * unit), 1) * unit;
}

int fit_width(int width, Expr extent) {
  while (width > 1 && sym::proves_le(extent, width / 2)) width /= 2;
  return width;
}

int fill_width(int wide, int narrow, Expr extent) {
  const auto length = extent.constant();
  if (!length) return fit_width(wide, extent);
  while (wide > narrow && round_up(*length, wide) > round_up(*length, narrow) * 9 / 8) wide /= 2;
  while (wide > 1 && wide > *length) wide /= 2;
  return wide;
}

void for_vectors(Emitter& kb, Expr count, int width,
                 const std::function<void(Expr, const Lanes&)>& body) {
  kb.loop(count / width, [&](Expr vector) { body(vector * width, {width}); });
  const Expr rest = count % width;
  kb.when_less(0, rest, [&] { body(count / width * width, {width, rest}); });
}

void for_places(Emitter& kb, const Span& span, const std::vector<Expr>& grid,
                const std::function<void(const std::vector<Expr>&)>& body) {
  std::vector<size_t> moving;
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    if (grid[axis] != 1) moving.push_back(axis);
  }
  if (moving.size() <= 1 || span.capacity == 1) {
    kb.loop(span.count, [&](Expr i) { body(kb.unflatten(span.first + i, grid)); });
    return;
  }
  // A *line* runs along the innermost axis that is longer than 1.
  const Expr length = grid[moving.back()];
  std::vector<Expr> lines = grid;
  lines[moving.back()] = 1;
  const Expr end = span.first + span.count;
  const Expr first_line = span.first / length;
  kb.loop(sym::ceil_div(end, length) - first_line, [&](Expr line) {
    const Expr start = (first_line + line) * length;
    const Expr first = sym::max(span.first - start, 0);
    std::vector<Expr> place = kb.unflatten(first_line + line, lines);
    kb.loop(sym::min(end - start, length) - first, [&](Expr i) {
      place[moving.back()] = kb.bind(kb.index(first + i), length);
      body(place);
    });
  });
}

Expr clamped(Emitter& kb, ScalarId id, Point place, Expr least, Expr most) {
  const Value given = kb.value(id, place);
  const Value above = select(kb.index(least) < given, given, kb.index(least));
  return kb.bind(select(kb.index(most) < above, kb.index(most), above), most + 1);
}

std::vector<Expr> extents_of(std::span<const Axis> axes) {
  std::vector<Expr> extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

Point place_at(Point point, std::span<const Axis> axes, std::span<const Expr> coordinates) {
  for (size_t i = 0; i < axes.size(); ++i) point = point.with(axes[i].index, coordinates[i]);
  return point;
}

Task batched_task(Emitter& kb, std::span<const Axis> batch, std::vector<Expr> extents) {
  const std::vector<Expr> batch_extents = extents_of(batch);
  extents.insert(extents.begin(), sym::product(batch_extents));
  std::vector<Expr> place = kb.task_grid(extents);
  const Expr number = place.front();
  place.erase(place.begin());
  return {place_at({}, batch, kb.unflatten(number, batch_extents)), number, std::move(place)};
}

}  // namespace fw::lower
