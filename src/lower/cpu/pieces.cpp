#include "lower/cpu/pieces.h"

#include <algorithm>

namespace fw::lower::cpu {
namespace {

constexpr int64_t kThin = 3;

}  // namespace

Pieces::Pieces(const Scalars& scalars) : scalars_(&scalars) {
  for (const ScalarId id : scalars.closure(scalars.stored_values())) {
    if (scalars[id].kind == Scalar::Kind::Concat) concats_.push_back(id);
  }
}

bool Pieces::has_runs_along(Expr axis) const {
  return std::ranges::all_of(concats_, [&](ScalarId id) {
    const Expr position = (*scalars_)[id].index;
    if (!sym::depends_on(position, axis)) return true;
    const auto step = sym::coefficient(position, axis);
    return step && step->constant() &&
           std::ranges::count_if(sym::symbols(position), sym::is_index) == 1;
  });
}

bool Pieces::has_thin_edge(Expr axis) const {
  return std::ranges::any_of(concats_, [&](ScalarId id) {
    const Scalar& concat = (*scalars_)[id];
    const auto is_thin = [](Expr start, Expr end) { return sym::proves_le(end - start, kThin); };
    return sym::depends_on(concat.index, axis) &&
           std::ranges::adjacent_find(concat.bounds, is_thin) != concat.bounds.end();
  });
}

void Pieces::for_runs(Emitter& kb, const Span& columns,
                      const std::function<void(const Span&)>& body) const {
  std::vector<Expr> cuts;  // the first column after each change of piece
  for (const ScalarId id : concats_) {
    const Scalar& concat = (*scalars_)[id];
    if (!sym::depends_on(concat.index, columns.axis)) continue;
    const int64_t step = sym::coefficient(concat.index, columns.axis).value().constant().value();
    const Expr origin = concat.index - step * columns.axis;
    for (const Expr bound : std::span(concat.bounds).subspan(1, concat.bounds.size() - 2)) {
      const Expr cut =
          step > 0 ? sym::ceil_div(bound - origin, step) : (origin - bound) / -step + 1;
      if (std::ranges::count(cuts, cut) == 0) cuts.push_back(cut);
    }
  }
  if (cuts.empty()) {
    body(columns);
    return;
  }
  const Expr last = columns.first + columns.count;
  const auto next = kb.variable(kb.index(columns.first));
  kb.loop(std::ssize(cuts) + 1, [&](Expr /*run*/) {
    const Value first = kb.get(next);
    Value end = kb.index(last);
    for (const Expr cut : cuts)
      end = select((first < kb.index(cut)) & (kb.index(cut) < end), kb.index(cut), end);
    kb.set(next, end);
    kb.when(first < end, [&] {
      body({columns.axis, kb.bind(first, sym::extent(columns.axis)),
            kb.bind(end - first, columns.capacity + 1), columns.capacity});
    });
  });
}

std::optional<Value> Pieces::is_interior(Emitter& kb, const Point& point) const {
  if (concats_.size() < 2) return std::nullopt;
  Value inside = kb.bits(DType::Bool, 1);
  for (const ScalarId id : concats_) {
    const Scalar& concat = (*scalars_)[id];
    const Value position = kb.index(sym::substitute(concat.index, point.coordinates));
    const size_t piece = concat.longest_piece();
    inside = inside & (kb.index(concat.bounds[piece]) <= position) &
             (position < kb.index(concat.bounds[piece + 1]));
  }
  return inside;
}

}  // namespace fw::lower::cpu
