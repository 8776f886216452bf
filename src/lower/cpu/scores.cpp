#include "lower/cpu/scores.h"

#include <functional>

#include "lower/math/floats.h"

namespace fw::lower::cpu {

Value higher(Value a, Value b) { return select(a < b, b, a); }

Value shift_for(Value highest) { return select(equal(highest, -math::kInfinity), 0, highest); }

void pack_panel(Emitter& kb, ScalarId source, const Point& point, const Span& rows,
                const Span& queries, const Block& panel, int width) {
  kb.when_less(queries.count, panel.pitch, [&] { clear(kb, panel, rows.count, width); });
  pack(kb, {source}, point, rows, queries, panel, width);
}

Value adjust_scores(Emitter& kb, const Scores& scores, const Point& point, const Span& keys,
                    const Span& queries, const Block& block, int panel_width, int width) {
  const DType dtype = block.data.dtype;
  // A mask that is the same for every query, as one for padding is, needs no packing.
  const auto reader = [&](std::optional<ScalarId> mask) -> std::function<Value(Expr)> {
    if (!mask) return nullptr;
    if (!kb.scalars().varies(*mask, queries.axis)) {
      return [&, mask](Expr key) {
        Point place = point.with(keys.axis, keys.first + key);
        return splat(kb.value(*mask, place), panel_width);
      };
    }
    const Block panel = scratch_block(kb, dtype, keys.capacity, panel_width, width);
    pack_panel(kb, *mask, point, keys, queries, panel, width);
    return [&, panel](Expr key) { return kb.load_vector(panel.at(key, 0), panel_width); };
  };
  const auto bias = reader(scores.bias);
  const auto gate = reader(scores.gate);
  const auto highest = kb.variable(splat(kb.constant(dtype, -math::kInfinity), panel_width));
  kb.loop(keys.count, [&](Expr key) {
    Value score = kb.load_vector(block.at(key, 0), panel_width) * scores.scale;
    if (gate) score = select(equal(gate(key), 0), 0, score);
    if (bias) score = score + bias(key);
    if (scores.causal) {
      const Value lane = kb.lane_numbers(panel_width);
      const Value ahead = convert(kb.index(keys.first + key - queries.first), DType::I32);
      score = select(lane < ahead, -math::kInfinity, score);
    }
    kb.store_vector(block.at(key, 0), score);
    kb.set(highest, higher(kb.get(highest), score));
  });
  return kb.get(highest);
}

}  // namespace fw::lower::cpu
