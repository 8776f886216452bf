#include "lower/cpu/operand.h"

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

#include "lower/convert.h"
#include "lower/cpu/subnormals.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

// The dtype that the scalar is cast from, or else its own.
DType source_type(const Scalars& scalars, ScalarId id) {
  const bool is_cast =
      scalars[id].kind == Scalar::Kind::Apply && scalars.node(id).op == graph::Op::Cast;
  return scalars.node(is_cast ? scalars[id].operands[0] : id).type.dtype;
}

// An integer operand as it is before any cast widens it.
ScalarId narrow_integer(const Scalars& scalars, ScalarId element) {
  return scalars.node(element).type.dtype == I16 ? element : scalars[element].operands[0];
}

// Whole words of integers that memory has in the VNNI layout already, whichever way the lanes run.
std::optional<Value> load_words(Emitter& kb, ScalarId element, const VnniLayout& vnni,
                                const Point& point, Expr first) {
  if (!has_words(kb.scalars(), element, vnni)) return std::nullopt;
  const Access& access = kb.scalars()[narrow_integer(kb.scalars(), element)].access;
  const Pointer place = kb.locate(access, point.with(vnni.depth.index, first));
  const Expr across =
      point.lanes.width == 1
          ? 0
          : place.offset - sym::substitute(place.offset, {{point.lanes.index(), 0}});
  if (across % vnni.steps() != 0) return std::nullopt;
  const Value base = kb.address({place.base, place.dtype, place.offset - across});
  return kb.load({base, I32, across / vnni.steps()}, point.lanes);
}

// The element as a float32 whose low half is zero.
Value read_rounded(Emitter& kb, ScalarId element, Point& place) {
  const Scalars& scalars = kb.scalars();
  const bool is_exact =
      scalars[element].kind == Scalar::Kind::Load || scalars.node(element).op == graph::Op::Cast;
  const Value x = kb.value(element, place);
  return is_exact ? x : cast(x, BF16);
}

// The bits that one step has in a word.
Value read_step(Emitter& kb, ScalarId element, const VnniLayout& vnni, Point place) {
  if (vnni.dot == kernel::Op::DotFloats) {
    if (const Access& access = kb.scalars()[element].access; access.dtype == BF16) {
      return kb.load(kb.locate(access, place), place.lanes);
    }
    const Value x = read_rounded(kb, element, place);
    const Value halves = kb.emit(kernel::Op::Bitcast, {U16, 2 * x.lanes()}, {x});
    std::vector<int> high(x.lanes());
    for (int i = 0; i < x.lanes(); ++i) high[i] = (2 * i) + 1;
    return shuffle(halves, halves, std::move(high));
  }
  return convert(kb.value(narrow_integer(kb.scalars(), element), place),
                 vnni.steps() == 2 ? U16 : U8);
}

// Words for lanes that run along the depth. A longer vector of steps is in the VNNI layout already.
Value read_along(Emitter& kb, ScalarId element, const VnniLayout& vnni, const Point& point,
                 Expr first) {
  const int width = point.lanes.width * vnni.steps();
  const auto read = [&](Expr active) {
    const Lanes lanes{width, active};
    Value steps =
        splat(read_step(kb, element, vnni, point.along(vnni.depth.index, first, lanes)), width);
    if (const auto mask = kb.mask(lanes)) steps = select(~*mask, 0, steps);
    return kb.emit(kernel::Op::Bitcast, {I32, point.lanes.width}, {steps});
  };
  const Expr wanted = point.lanes.active * vnni.steps();
  if (vnni.depth.extent % vnni.steps() == 0) return read(wanted);

  // Most CPUs have no masked load of bytes, so only the last vector should pay for one.
  const Expr left = vnni.depth.extent - first;
  const kernel::Variable result = kb.variable(splat(kb.bits(I32, 0), point.lanes.width));
  kb.when_less(left, wanted, [&] { kb.set(result, read(left)); });
  kb.when_less(wanted - 1, left, [&] { kb.set(result, read(wanted)); });
  return kb.get(result);
}

Value read_across(Emitter& kb, ScalarId element, const VnniLayout& vnni, const Point& point,
                  Expr first) {
  const auto [axis, extent, reduced] = vnni.depth;
  const int bits = 32 / vnni.steps();
  Value word = kb.bits(I32, 0);
  for (int i = 0; i < vnni.steps(); ++i) {
    const bool exists = i == 0 || extent % vnni.steps() == 0;
    Point place = point.with(axis, exists ? first + i : sym::min(first + i, extent - 1));
    const Value step =
        vnni.dot == kernel::Op::DotFloats
            ? bitcast(bitcast(read_rounded(kb, element, place), U32) >> ((1 - i) * bits), I32)
            : convert(read_step(kb, element, vnni, place), I32) << (i * bits);
    word = word | (exists ? step : select(kb.index(first + i) >= kb.index(extent), 0, step));
  }
  return word;
}

// Both bfloat16 of each word, times a power of two. The products' low halves stay zero.
Value lift(Value word) {
  const auto lifted = [](Value bits) { return bitcast(bitcast(bits, F32) * kSubnormalLift, U32); };
  word = bitcast(word, U32);
  return lifted(word & 0xffff0000) | (lifted(word << 16) >> 16);
}

}  // namespace

std::optional<VnniLayout> vnni_layout_for(const Scalars& scalars, ScalarId a, ScalarId b,
                                          const Axis& depth, DType sums,
                                          const target::InstructionSet& cpu) {
  using enum target::IntegerDot;
  using enum kernel::Op;
  const auto both_are = [&](std::initializer_list<DType> dtypes) {
    return std::ranges::count(dtypes, source_type(scalars, a)) > 0 &&
           std::ranges::count(dtypes, source_type(scalars, b)) > 0;
  };
  if (depth.index.constant()) return std::nullopt;
  if (sums == I32 && scalars.node(a).type.dtype == I16) return VnniLayout{DotPairs, depth};
  // bfloat16 holds every 8-bit value, and no product of two of those is subnormal.
  if (sums == F32 && cpu.bfloat16_dot && both_are({I8, U8, E4M3, E5M2, HiF8}))
    return VnniLayout{DotFloats, depth};
  if (cpu.bfloat16_dot && scalars.node(a).type.dtype == BF16)
    return VnniLayout{DotFloats, depth, /*is_lifted=*/true};
  if (sums != I32 || !both_are({I8, U8})) return std::nullopt;
  if (cpu.integer_dot == MixedBytes) return VnniLayout{both_are({I8}) ? DotMixed : DotPairs, depth};
  if (cpu.integer_dot == Pairs) return VnniLayout{DotPairs, depth};
  if (cpu.integer_dot == Bytes && both_are({I8})) return VnniLayout{DotBytes, depth};
  return std::nullopt;
}

std::string arithmetic_name(const std::optional<VnniLayout>& vnni, DType sums) {
  if (!vnni) return std::string(to_string(sums));
  if (vnni->dot == kernel::Op::DotFloats) return "bf16 pairs";
  return vnni->steps() == 2 ? "i16 pairs" : "bytes";
}

bool has_words(const Scalars& scalars, ScalarId element, const VnniLayout& vnni) {
  if (vnni.dot == kernel::Op::DotFloats || vnni.depth.extent % vnni.steps() != 0) return false;
  const Scalar& load = scalars[narrow_integer(scalars, element)];
  return load.kind == Scalar::Kind::Load && size_of(load.access.dtype) * vnni.steps() == 4 &&
         !scalars.is_indirect(load.access.offset) &&
         Traffic(scalars, {}).has_step(load.access, vnni.depth.index, vnni.steps(), 1);
}

Value Operand::read(Emitter& kb, Point point) const {
  if (!vnni) return kb.value(element, point);
  const Expr number = point.coordinates.at(vnni->depth.index);
  const Expr lane = point.lanes.index();
  const auto assemble = [&] {
    return point.lanes.width > 1 && sym::depends_on(number, lane)
               ? read_along(kb, element, *vnni, point, (number - lane) * vnni->steps())
               : read_across(kb, element, *vnni, point, number * vnni->steps());
  };
  const auto loaded = load_words(kb, element, *vnni, point, number * vnni->steps());
  const Value word = loaded ? *loaded : assemble();
  if (vnni->dot == kernel::Op::DotFloats) return bitcast(vnni->is_lifted ? lift(word) : word, F32);
  return is_broadcast && vnni->dot == kernel::Op::DotMixed ? word ^ kByteOffsets : word;
}

}  // namespace fw::lower::cpu
