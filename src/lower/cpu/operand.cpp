#include "lower/cpu/operand.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

// The dtype that the scalar is cast from, or else its own.
DType source_type(const Scalars& scalars, ScalarId id) {
  const bool is_cast =
      scalars[id].kind == Scalar::Kind::Apply && scalars.node(id).op == graph::Op::Cast;
  return scalars.node(is_cast ? scalars[id].operands[0] : id).type.dtype;
}

// Lanes that run along the depth: a longer vector of steps is the words as it stands.
Value read_along(Emitter& kb, ScalarId narrow, const Words& words, const Point& point, Expr first) {
  const int width = point.lanes.width * words.steps();
  const auto read = [&](Expr active) {
    const Lanes lanes{width, active};
    Point place = point.along(words.depth.index, first, lanes);
    Value steps = splat(kb.value(narrow, place), width);
    if (const auto mask = kb.mask(lanes)) steps = select(~*mask, 0, steps);
    if (words.steps() == 2) steps = convert(steps, I16);
    return kb.emit(kernel::Op::Bitcast, {I32, point.lanes.width}, {steps});
  };
  const Expr wanted = point.lanes.active * words.steps();
  if (words.depth.extent % words.steps() == 0) return read(wanted);

  // Most CPUs have no masked load of bytes, so only the last vector should pay for one.
  const Expr left = words.depth.extent - first;
  const kernel::Variable result = kb.variable(splat(kb.bits(I32, 0), point.lanes.width));
  kb.when_less(left, wanted, [&] { kb.set(result, read(left)); });
  kb.when_less(wanted - 1, left, [&] { kb.set(result, read(wanted)); });
  return kb.get(result);
}

Value read_across(Emitter& kb, ScalarId narrow, const Words& words, const Point& point,
                  Expr first) {
  const auto [axis, extent, reduced] = words.depth;
  const int bits = 32 / words.steps();
  Value word = kb.bits(I32, 0);
  for (int i = 0; i < words.steps(); ++i) {
    const bool exists = i == 0 || extent % words.steps() == 0;
    Point place = point.with(axis, exists ? first + i : sym::min(first + i, extent - 1));
    const Value step = (convert(kb.value(narrow, place), I32) & ((1 << bits) - 1)) << (i * bits);
    word = word | (exists ? step : select(kb.index(first + i) >= kb.index(extent), 0, step));
  }
  return word;
}

}  // namespace

std::optional<Words> words_for(const Scalars& scalars, ScalarId a, ScalarId b, const Axis& depth,
                               target::IntegerDot instruction) {
  using enum target::IntegerDot;
  const auto is_byte = [&](ScalarId id) {
    return source_type(scalars, id) == I8 || source_type(scalars, id) == U8;
  };
  if (scalars.node(a).type.dtype != I32 || !is_byte(a) || !is_byte(b) || depth.index.constant())
    return std::nullopt;

  const bool are_signed = source_type(scalars, a) == I8 && source_type(scalars, b) == I8;
  if (instruction == MixedBytes && are_signed) return Words{kernel::Op::DotMixed, depth};
  if (instruction == Bytes && are_signed) return Words{kernel::Op::DotBytes, depth};
  if (instruction == MixedBytes || instruction == Pairs) return Words{kernel::Op::DotPairs, depth};
  return std::nullopt;
}

Value Operand::read(Emitter& kb, Point point) const {
  if (!words) return kb.value(element, point);
  const ScalarId narrow = kb.scalars()[element].operands[0];
  const Expr number = point.coordinates.at(words->depth.index);
  const Expr lane = point.lanes.index();
  const Value word = point.lanes.width > 1 && sym::depends_on(number, lane)
                         ? read_along(kb, narrow, *words, point, (number - lane) * words->steps())
                         : read_across(kb, narrow, *words, point, number * words->steps());
  return is_broadcast && words->dot == kernel::Op::DotMixed ? word ^ kByteOffsets : word;
}

}  // namespace fw::lower::cpu
