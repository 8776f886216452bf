#include "lower/emitter.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/error.h"
#include "lower/convert.h"
#include "lower/elementwise.h"

namespace fw::lower {

using graph::Op;
using kernel::Value;

Point Point::with(Expr axis, Expr coordinate) const {
  Point result = *this;
  // An axis of extent 1 has the constant 0 for its index.
  if (!axis.constant()) result.coordinates.insert_or_assign(axis, coordinate);
  return result;
}

Point Point::along(Expr axis, Expr first, const kernel::Lanes& vector) const {
  Point result = with(axis, first + vector.index());
  result.lanes = vector;
  return result;
}

Value Emitter::value(ScalarId id, Point& point) {
  if (const auto known = point.values.find(id); known != point.values.end()) return known->second;
  const Value result = compute(id, point);
  point.values.emplace(id, result);
  return result;
}

kernel::Pointer Emitter::locate(const Access& access, const Point& point) {
  return buffer(access.buffer, storage_type(access.dtype)) +
         sym::join_digits(sym::substitute(access.offset, point.coordinates));
}

void Emitter::write(const Store& store, Point& point) {
  const Value stored = to_storage(value(store.value, point), store.destination.dtype);
  Builder::store(locate(store.destination, point), stored, point.lanes);
}

Value Emitter::compute(ScalarId id, Point& point) {
  const Scalar& scalar = scalars()[id];
  switch (scalar.kind) {
    case Scalar::Kind::Constant: return constant_of(scalars().node(id));
    case Scalar::Kind::Index: return index(sym::substitute(scalar.index, point.coordinates));
    case Scalar::Kind::Load:
      return from_storage(load(locate(scalar.access, point), point.lanes), scalar.access.dtype);
    case Scalar::Kind::Apply: return apply_op(id, point);
    case Scalar::Kind::Gather: return gather(id, point);
    case Scalar::Kind::Anchor: break;
  }
  throw InternalError("a schedule needs its anchor before it has computed it");
}

Value Emitter::constant_of(const graph::Node& node) {
  int64_t pattern = 0;  // every target is little-endian
  std::memcpy(&pattern, node.attributes.data.data(), node.attributes.data.size());
  return from_storage(bits(storage_type(node.type.dtype), pattern), node.type.dtype);
}

Value Emitter::apply_op(ScalarId id, Point& point) {
  const Scalar& scalar = scalars()[id];
  const graph::Node& node = scalars().node(id);
  kernel::Values x;
  for (const ScalarId operand : scalar.operands) x.push_back(value(operand, point));

  if (node.op == Op::Copy) return x[0];
  if (node.op == Op::Cast) return cast(x[0], node.type.dtype);
  if (node.op == Op::Bitcast) {
    return reinterpret(x[0], scalars().node(scalar.operands[0]).type.dtype, node.type.dtype);
  }
  if ((node.op == Op::Div || node.op == Op::Rem) && is_integer(node.type.dtype))
    check_divisor(x[1], scalar.node, point);
  return elementwise(node.op, x);
}

Value Emitter::gather(ScalarId id, Point& point) {
  const Scalar& scalar = scalars()[id];
  for (size_t i = 0; i < scalar.lookups.size(); ++i) {
    const Value given = value(scalar.operands[i], point);
    point.coordinates.insert_or_assign(
        scalar.lookups[i], look_up(given, sym::extent(scalar.lookups[i]), scalar.node, point));
  }
  Expr places = 1;
  for (const Expr lookup : scalar.lookups) places = sym::min(places, sym::extent(lookup));
  if (!features().lockstep || sym::proves_lt(0, places))
    return value(scalar.operands.back(), point);

  // A bad index has become 0, but an empty table lacks even that element.
  const DType dtype = compute_type(scalars().node(id).type.dtype);
  const kernel::Variable found = variable(splat(bits(dtype, 0), point.lanes.width));
  when_less(0, places, [&] {
    Point inner = point;
    set(found, value(scalar.operands.back(), inner));
  });
  return get(found);
}

Expr Emitter::look_up(Value given, Expr extent, graph::Value node, const Point& point) {
  const bool wraps = scalars().graph()[node].attributes.wraps;
  const Value place = wraps ? select(given < 0, given + index(extent), given) : given;
  const Value is_bad = bitcast(place, DType::U64) >= bitcast(index(extent), DType::U64);
  fail_if(is_bad, given, {Check::Kind::IndexInRange, node, extent}, point);
  return bind(features().lockstep ? select(is_bad, 0, place) : place, extent);
}

void Emitter::check_divisor(Value divisor, graph::Value node, const Point& point) {
  fail_if(equal(divisor, 0), index(0), {Check::Kind::NonzeroDivisor, node}, point);
}

void Emitter::fail_if(Value bad, Value offender, const Check& check, const Point& point) {
  const auto number = static_cast<size_t>(std::ranges::find(checks_, check) - checks_.begin());
  if (number == checks_.size()) checks_.push_back(check);

  if (const auto active = mask(point.lanes); active && bad.lanes() > 1) bad = bad & *active;
  when(any(bad), [&] {
    // The lanes that are in range drop to the lowest integer; the highest of the rest is reported.
    const auto higher = [](Value a, Value b) { return select(a < b, b, a); };
    fail(number, fold_lanes(select(~bad, std::numeric_limits<int64_t>::min(), offender), higher));
  });
}

}  // namespace fw::lower
