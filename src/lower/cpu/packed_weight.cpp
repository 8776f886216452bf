#include "lower/cpu/packed_weight.h"

namespace fw::lower::cpu {

std::optional<PackedWeight> find_packed_weight(const Scalars& scalars, ScalarId element,
                                               const Axis& depth, const Axis& columns) {
  if (compute_type(scalars.node(element).type.dtype) != DType::F32) return std::nullopt;
  const bool widens = scalars[element].kind == Scalar::Kind::Apply &&
                      scalars.node(element).op == graph::Op::Cast &&
                      scalars.node(element).type.dtype == DType::F32;
  const Scalar& load = scalars[widens ? scalars[element].operands[0] : element];
  if (load.kind != Scalar::Kind::Load || compute_type(load.access.dtype) != DType::F32 ||
      !sym::proves_le(kPackedWidth, columns.extent)) {
    return std::nullopt;
  }
  const Expr panel = sym::index(".panel", sym::ceil_div(columns.extent, kPackedWidth));
  const Expr column = sym::index(".column", kPackedWidth);
  const Expr offset = sym::join_digits(
      sym::substitute(load.access.offset, {{columns.index, panel * kPackedWidth + column}}));
  const auto steps_by = [&](Expr index, Expr step) {
    return index.constant() || sym::coefficient(offset, index) == step;
  };
  const auto pitch = panel.constant() ? 0 : sym::coefficient(offset, panel);
  if (!pitch || !steps_by(column, 1) || !steps_by(depth.index, kPackedWidth)) return std::nullopt;
  // Only a reshape of whole panels has a pitch like that; rows that overlap have not.
  if (columns.extent % kPackedWidth != 0 && !sym::proves_lt(kPackedWidth, *pitch))
    return std::nullopt;
  return PackedWeight{load.access, *pitch};
}

}  // namespace fw::lower::cpu
