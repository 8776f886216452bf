#include "lower/cpu/packed_weight.h"

namespace fw::lower::cpu {

std::optional<PackedWeight> find_packed_weight(const Scalars& scalars, ScalarId element,
                                               const Axis& depth, const Axis& columns) {
  const DType dtype = scalars.node(element).type.dtype;
  const bool widens = scalars[element].kind == Scalar::Kind::Apply &&
                      scalars.node(element).op == graph::Op::Cast &&
                      (dtype == DType::F32 || dtype == DType::I32);
  const Scalar& load = scalars[widens ? scalars[element].operands[0] : element];
  const DType stored = load.access.dtype;
  const bool has_words =
      (dtype == DType::I32 && stored == DType::I8) || (dtype == DType::I16 && !widens);
  if (load.kind != Scalar::Kind::Load || !sym::proves_le(kPackedWidth, columns.extent) ||
      (!has_words && (compute_type(dtype) != DType::F32 || compute_type(stored) != DType::F32))) {
    return std::nullopt;
  }
  const int steps = has_words ? 4 / static_cast<int>(size_of(stored)) : 1;
  if (depth.extent % steps != 0) return std::nullopt;
  const Expr word = fusion::make_axis("word", depth.extent / steps).index;
  const Expr step = fusion::make_axis("step", steps).index;
  const Expr panel = sym::index(".panel", sym::ceil_div(columns.extent, kPackedWidth));
  const Expr column = sym::index(".column", kPackedWidth);
  sym::Map<Expr> place = {{columns.index, panel * kPackedWidth + column}};
  if (!depth.index.constant()) place.emplace(depth.index, word * steps + step);
  const Expr offset = sym::join_digits(sym::substitute(load.access.offset, place));
  const auto steps_by = [&](Expr index, Expr stride) {
    return index.constant() || sym::coefficient(offset, index) == stride;
  };
  const auto pitch = panel.constant() ? 0 : sym::coefficient(offset, panel);
  if (!pitch || *pitch % steps != 0 || !steps_by(step, 1) || !steps_by(column, steps) ||
      !steps_by(word, kPackedWidth * steps))
    return std::nullopt;
  // Only a reshape of whole panels has a pitch like that; rows that overlap have not.
  if (columns.extent % kPackedWidth != 0 && !sym::proves_lt(kPackedWidth * steps, *pitch))
    return std::nullopt;
  return PackedWeight{load.access, *pitch / steps, steps};
}

}  // namespace fw::lower::cpu
