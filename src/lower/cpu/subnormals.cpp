#include "lower/cpu/subnormals.h"

#include <functional>

#include "lower/cpu/plain_sums.h"

namespace fw::lower::cpu {
void unscale(Emitter& kb, const Contraction& matmul, double scale, const Point& point,
             const Span& rows, const Span& columns, const Block& sums) {
  const int width = matmul.width;
  const auto for_sums = [&](const std::function<void(Expr, Expr, const Lanes&, Value)>& body) {
    kb.loop(rows.count, [&](Expr i) {
      kb.loop(columns.pieces(width), [&](Expr vector) {
        const Expr j = vector * width;
        body(i, j, {width, sym::min(columns.count - j, width)},
             kb.load_vector(sums.at(i, j), width));
      });
    });
  };
  // The difference is +0 for a finite sum, and NaN for any other.
  const kernel::Variable faults = kb.variable(splat(kb.bits(DType::U32, 0), width));
  for_sums([&](Expr i, Expr j, const Lanes& /*lanes*/, Value sum) {
    kb.set(faults, kb.get(faults) | bitcast(sum - sum, DType::U32));
    kb.store_vector(sums.at(i, j), sum * (1 / scale));
  });
  kb.when(any(not_equal(kb.get(faults), 0)), [&] {
    for_sums([&](Expr i, Expr j, const Lanes& lanes, Value sum) {
      Value is_lost = is_nan(sum - sum);
      if (const auto active = kb.mask(lanes)) is_lost = is_lost & *active;
      kb.when(any(is_lost), [&] {
        const Pointer place = sums.at(i, j);
        const PlainLine line{point.with(rows.axis, rows.first + i), place};
        plain_sums(kb, matmul, {&line, 1}, columns.axis, columns.first + j, lanes);
        kb.store_vector(place, select(is_lost, kb.load_vector(place, width), sum));
      });
    });
  });
}

}  // namespace fw::lower::cpu
