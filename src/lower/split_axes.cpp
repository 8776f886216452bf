#include "lower/split_axes.h"

#include <optional>

#include "base/format.h"

namespace fw::lower {
namespace {

using fusion::Axis;

// Bounds the work on an index that no split simplifies.
constexpr int kMostSplits = 8;

// The length of the runs along the axis within which some quotient in `e` could be constant.
std::optional<Expr> find_period(Expr e, const Axis& axis) {
  for (const Expr operand : e.operands()) {
    if (const auto period = find_period(operand, axis)) return period;
  }
  if (e.kind() != sym::Kind::FloorDiv && e.kind() != sym::Kind::Mod) return std::nullopt;
  const Expr divisor = e.operands()[1];
  const auto step = sym::coefficient(e.operands()[0], axis.index);
  if (!step || !sym::proves_lt(0, *step) || !sym::proves_le(0, divisor) || divisor % *step != 0)
    return std::nullopt;
  const Expr period = divisor / *step;
  // A symbolic period may come to 0, but then so does the extent.
  const bool splits = period != 0 && period != 1 && period != axis.extent &&
                      sym::proves_le(0, period) && axis.extent % period == 0;
  return splits ? std::optional(period) : std::nullopt;
}

}  // namespace

std::vector<Axis> split_axes(Scalars& scalars, std::vector<Axis> axes) {
  int splits = 0;
  for (size_t i = 0; i < axes.size() && splits < kMostSplits;) {
    const Axis whole = axes[i];
    std::optional<Expr> period;
    for (const Expr index : scalars.indices()) {
      if (!period && whole.extent != 1) period = find_period(index, whole);
    }
    if (!period) {
      ++i;
      continue;
    }
    Axis outer = fusion::make_axis(fmt::format("outer{}", splits), whole.extent / *period);
    Axis inner = fusion::make_axis(fmt::format("inner{}", splits++), *period);
    outer.reduced = inner.reduced = whole.reduced;
    scalars.replace_indices([&](Expr e) {
      return sym::substitute(e, {{whole.index, outer.index * *period + inner.index}});
    });
    axes[i] = inner;
    axes.insert(axes.begin() + static_cast<ptrdiff_t>(i), outer);
    i = 0;
  }
  return axes;
}

}  // namespace fw::lower
