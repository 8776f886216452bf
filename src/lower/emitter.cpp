#include "lower/emitter.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <set>
#include <utility>

#include "base/error.h"
#include "lower/convert.h"
#include "lower/elementwise.h"
#include "lower/hadamard.h"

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

void Emitter::hoist(std::vector<ScalarId> roots, Point& point, const std::vector<Expr>& axes) {
  const auto is_invariant = [&](ScalarId id) {
    return std::ranges::none_of(axes, [&](Expr axis) { return scalars().varies(id, axis); });
  };
  std::set<ScalarId> seen;
  while (!roots.empty()) {
    const ScalarId id = roots.back();
    roots.pop_back();
    const Scalar& scalar = scalars()[id];
    if (!seen.insert(id).second) continue;
    if (is_invariant(id)) {
      value(id, point);
    } else if (scalar.kind == Scalar::Kind::Apply) {
      roots.insert(roots.end(), scalar.operands.begin(), scalar.operands.end());
    } else if (scalar.kind == Scalar::Kind::Gather &&
               std::all_of(scalar.operands.begin(), scalar.operands.end() - 1, is_invariant)) {
      bind_lookups(id, point);
      roots.push_back(scalar.operands.back());
    }
  }
}

kernel::Pointer Emitter::locate(const Access& access, const Point& point) {
  return buffer(access.buffer, storage_type(access.dtype)) +
         sym::join_digits(sym::substitute(access.offset, point.coordinates));
}

void Emitter::write(const Store& store, Point& point) {
  const Value stored = to_storage(value(store.value, point), store.destination.dtype);
  const kernel::Pointer place = locate(store.destination, point);
  streams_ ? stream(place, stored, point.lanes, *streams_)
           : Builder::store(place, stored, point.lanes);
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
    case Scalar::Kind::Concat: return concat(id, point);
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
  if (node.op == Op::Hadamard) {
    return walsh_hadamard(*this, splat(x[0], point.lanes.width),
                          static_cast<int>(node.attributes.number));
  }
  if (node.op == Op::Cast) return cast(x[0], node.type.dtype);
  if (node.op == Op::Bitcast) {
    return reinterpret(x[0], scalars().node(scalar.operands[0]).type.dtype, node.type.dtype);
  }
  if ((node.op == Op::Div || node.op == Op::Rem) && is_integer(node.type.dtype))
    check_divisor(x[1], scalar.node, point);
  return elementwise(node.op, x);
}

void Emitter::bind_lookups(ScalarId gather, Point& point) {
  const Scalar& scalar = scalars()[gather];
  for (size_t i = 0; i < scalar.lookups.size(); ++i) {
    if (point.coordinates.contains(scalar.lookups[i])) continue;
    const Value given = value(scalar.operands[i], point);
    point.coordinates.emplace(scalar.lookups[i],
                              look_up(given, sym::extent(scalar.lookups[i]), scalar.node, point));
  }
}

Value Emitter::gather(ScalarId id, Point& point) {
  const Scalar& scalar = scalars()[id];
  bind_lookups(id, point);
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

// The schedule keeps all lanes in one piece.
Value Emitter::concat(ScalarId id, Point& point) {
  const Scalar& scalar = scalars()[id];
  if (point.is_interior) return value(scalar.operands[scalar.longest_piece()], point);
  Expr position = sym::substitute(scalar.index, point.coordinates);
  if (point.lanes.width > 1) position = sym::substitute(position, {{point.lanes.index(), 0}});

  const DType dtype = compute_type(scalars().node(id).type.dtype);
  const kernel::Variable found = variable(splat(bits(dtype, 0), point.lanes.width));
  const size_t last = scalar.operands.size() - 1;
  for (size_t i = 0; i <= last; ++i) {
    // The first and the last piece need only one comparison.
    when_less(i == 0 ? position - 1 : scalar.bounds[i] - 1, position, [&] {
      when_less(position, i == last ? position + 1 : scalar.bounds[i + 1], [&] {
        Point inner = point;
        set(found, value(scalar.operands[i], inner));
      });
    });
  }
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
  rarely(any(bad), [&] {
    // The lanes that are in range drop to the lowest integer; the highest of the rest is reported.
    const auto higher = [](Value a, Value b) { return select(a < b, b, a); };
    fail(number,
         fold_lanes(select(~pin(bad), std::numeric_limits<int64_t>::min(), offender), higher));
  });
}

}  // namespace fw::lower
