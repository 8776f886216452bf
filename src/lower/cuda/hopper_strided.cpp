#include "lower/cuda/hopper_strided.h"

#include <algorithm>
#include <ranges>

#include "lower/convert.h"

namespace fw::lower::cuda {
namespace {

using fw::cuda::kAlignment;
using fw::cuda::kMapRank;

bool is_fixed(Expr e) { return std::ranges::none_of(sym::symbols(e), sym::is_index); }

}  // namespace

std::optional<Strided> Strided::of(const Job& job, const Access& access, const Axis& rows,
                                   const Axis& columns) {
  Strided result{access};
  Expr& rest = result.start.offset = sym::join_digits(access.offset);
  // An axis that has no fixed stride stays in the rest.
  const auto take = [&](const Axis& axis, Expr if_single) -> Level {
    if (axis.index.constant()) return {0, 1, if_single};
    const Expr stride = sym::coefficient(rest, axis.index).value_or(0);
    if (is_fixed(stride)) rest = rest - stride * axis.index;
    return {axis.index, axis.extent, stride};
  };
  std::vector<Level>& levels = result.levels = {take(columns, 1), take(rows, kAlignment)};
  for (const Axis& axis : job.group.axes | std::views::reverse | std::views::drop(2)) {
    const Level level = take(axis, 0);
    if (level.stride == 0) continue;
    if (Level& inner = levels.back();
        levels.size() > 2 && level.stride == inner.stride * inner.extent) {
      inner.coordinate = level.coordinate * inner.extent + inner.coordinate;
      inner.extent = level.extent * inner.extent;
    } else {
      levels.push_back(level);
    }
  }
  if (!is_fixed(rest) || levels[0].stride != 1 || levels[1].stride == 0 ||
      levels.size() > kMapRank || !job.starts_aligned(access.buffer))
    return std::nullopt;
  levels.resize(kMapRank, {0, 1, kAlignment});
  return result;
}

sym::Condition Strided::is_aligned() const {
  const int64_t unit = kAlignment / size_of(start.dtype);
  sym::Condition holds = equal(start.offset % unit, 0);
  for (const Level& level : levels | std::views::drop(1))
    holds = holds & equal(level.stride % unit, 0) & less_equal(0, level.stride);
  return holds;
}

TensorMap Strided::map(Emitter& kb, int box_bytes, int box_rows, bool is_written) const {
  const int64_t size = size_of(start.dtype);
  TensorMap result{
      .buffer = kb.hand_over(kb.buffer(start.buffer, storage_type(start.dtype)), is_written),
      .start = start.offset * size,
      .element_bytes = size,
      .box_bytes = box_bytes,
      .box_rows = box_rows};
  for (size_t i = 0; i < levels.size(); ++i) {
    result.extents[i] = levels[i].extent;
    if (i > 0) result.strides[i - 1] = levels[i].stride * size;
  }
  return result;
}

kernel::Box Strided::box(int map, const Point& batch, Expr row, Expr column) const {
  kernel::Box result{map, {column, row}};
  for (size_t i = 2; i < levels.size(); ++i)
    result.corner[i] = sym::substitute(levels[i].coordinate, batch.coordinates);
  return result;
}

}  // namespace fw::lower::cuda
