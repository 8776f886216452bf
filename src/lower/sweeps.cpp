#include "lower/sweeps.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "lower/convert.h"
#include "lower/elementwise.h"

namespace fw::lower {

using kernel::Value;
using kernel::Values;

void Reduction::store_partial(Emitter& kb, Expr number, Value total) const {
  kb.store_vector(kb.buffer(partials, storage_type(dtype)) + number * total.lanes(),
                  to_storage(total, dtype));
}

std::vector<ScalarId> Sweep::roots() const {
  std::vector<ScalarId> result;
  result.reserve(reductions.size());
  for (const Reduction& reduction : reductions) result.push_back(reduction.operand);
  for (const Store* store : stores) result.push_back(store->value);
  return result;
}

Values Sweep::terms(Emitter& kb, Point& point, bool is_along_row) const {
  const auto active = is_along_row ? kb.mask(point.lanes) : std::nullopt;
  Values result;
  for (const Reduction& reduction : reductions) {
    const Value term = kb.value(reduction.operand, point);
    result.push_back(active ? select(*active, term, identity(kb, reduction.op, reduction.dtype))
                            : term);
  }
  return result;
}

Values Sweep::accumulate(Emitter& kb, int width, const std::function<void(Add)>& loops) const {
  std::vector<kernel::Variable> totals;
  totals.reserve(reductions.size());
  for (const Reduction& r : reductions) {
    totals.push_back(kb.variable(splat(identity(kb, r.op, r.dtype), width)));
  }
  loops([&](const Values& more) {
    for (size_t r = 0; r < totals.size(); ++r) {
      kb.set(totals[r], combine(reductions[r].op, kb.get(totals[r]), more[r]));
    }
  });
  return kb.get(totals);
}

Values Sweep::fold(Values totals) const {
  for (size_t r = 0; r < totals.size(); ++r) {
    const graph::Op op = reductions[r].op;
    totals[r] = fold_lanes(totals[r], [&](Value a, Value b) { return combine(op, a, b); });
  }
  return totals;
}

Values Sweep::load_partials(Emitter& kb, Expr number, int width) const {
  Values result;
  for (const Reduction& r : reductions) {
    const kernel::Pointer place = kb.buffer(r.partials, storage_type(r.dtype)) + number * width;
    result.push_back(from_storage(kb.load_vector(place, width), r.dtype));
  }
  return result;
}

Sweeps::Sweeps(Job& job) {
  Scalars& scalars = job.scalars;
  std::map<ScalarId, size_t> sweep_of;
  for (const auto& [value, operand_index] : job.group.reductions) {
    const graph::Node& node = job.graph[value];
    const Reduction reduction{scalars.element(value, {}),
                              scalars.element(node.operands.front(), operand_index), node.op,
                              compute_type(node.type.dtype)};
    size_t sweep = 0;
    for (const ScalarId id : scalars.closure({reduction.operand})) {
      if (sweep_of.contains(id)) sweep = std::max(sweep, sweep_of[id] + 1);
    }
    sweep_of[reduction.result] = sweep;
    all.resize(std::max(all.size(), sweep + 1));
    all[sweep].reductions.push_back(reduction);
  }
  Sweep& last = all.emplace_back();
  for (const Store& store : scalars.stores()) {
    (store.per_row ? row_stores : last.stores).push_back(&store);
  }
}

std::vector<ScalarId> Sweeps::roots() const {
  std::vector<ScalarId> result;
  for (const Sweep& sweep : all) std::ranges::copy(sweep.roots(), std::back_inserter(result));
  return result;
}

void Sweeps::add_partials(Job& job, Expr count) {
  for (Sweep& sweep : all) {
    for (Reduction& reduction : sweep.reductions)
      reduction.partials = job.add_workspace(storage_type(reduction.dtype), count);
  }
}

}  // namespace fw::lower
