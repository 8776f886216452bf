#include "lower/cpu/subnormals.h"

#include <functional>

namespace fw::lower::cpu {
namespace {

// One vector of the product, by plain multiply-adds.
Value plain_sums(Emitter& kb, const Contraction& matmul, const Point& point) {
  const kernel::Variable sum = kb.variable(splat(kb.constant(DType::F32, 0), matmul.width));
  kb.loop(matmul.depth.extent, [&](Expr k) {
    Point place = point.with(matmul.depth.index, k);
    const Value a = kb.value(matmul.large.element, place);
    kb.set(sum, mul_add(a, kb.value(matmul.small.element, place), kb.get(sum)));
  });
  return kb.get(sum);
}

}  // namespace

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
        const Point place =
            point.with(rows.axis, rows.first + i).along(columns.axis, columns.first + j, lanes);
        kb.store_vector(sums.at(i, j), select(is_lost, plain_sums(kb, matmul, place), sum));
      });
    });
  });
}

}  // namespace fw::lower::cpu
