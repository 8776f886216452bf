#include "lower/loops.h"

#include <utility>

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

void for_vectors(Emitter& kb, Expr count, int width,
                 const std::function<void(Expr, const Lanes&)>& body) {
  kb.loop(count / width, [&](Expr vector) { body(vector * width, {width}); });
  const Expr rest = count % width;
  kb.when_less(0, rest, [&] { body(count / width * width, {width, rest}); });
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
