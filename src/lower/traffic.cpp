#include "lower/traffic.h"

#include <algorithm>
#include <cstdlib>

#include "fusion/cost.h"

namespace fw::lower {
namespace {

// Stands in for every unknown size when strides are compared.
constexpr int64_t kTypicalSize = 16;

}  // namespace

Traffic::Traffic(const Scalars& scalars, const std::vector<ScalarId>& roots,
                 const std::vector<Store>& stores)
    : scalars_(&scalars) {
  std::vector<ScalarId> all = roots;
  for (const Store& store : stores) {
    all.push_back(store.value);
    stores_.push_back(store.destination);
    indices_.push_back(store.destination.offset);
  }
  for (const ScalarId id : scalars.closure(all)) {
    const Scalar& scalar = scalars[id];
    const bool is_load = scalar.kind == Scalar::Kind::Load;
    if (is_load) loads_.push_back(scalar.access);
    indices_.push_back(is_load ? scalar.access.offset : scalar.index);
    cost_ += is_load ? fusion::kLoadCost : fusion::cost_of(scalars.node(id).op);
    widest_element_ = std::max(widest_element_, size_of(compute_type(scalars.node(id).type.dtype)));
  }
  std::erase(indices_, Expr(0));
}

std::vector<Access> Traffic::accesses() const {
  std::vector<Access> all = stores_;
  all.insert(all.end(), loads_.begin(), loads_.end());
  return all;
}

bool Traffic::updates_in_place() const {
  return std::ranges::any_of(stores_, [&](const Access& store) {
    return std::ranges::count(loads_, store.buffer, &Access::buffer) > 0;
  });
}

bool Traffic::is_affine(Expr axis) const {
  return axis.constant() || std::ranges::all_of(indices_, [&](Expr index) {
           return sym::coefficient(index, axis).has_value();
         });
}

std::optional<int64_t> Traffic::step_of(const Access& access, Expr axis, int width) const {
  if (axis.constant()) return std::nullopt;
  // Vectors start at multiples of their width, so one never straddles an axis that it divides.
  const Expr lane = kernel::Lanes{std::max(width, 2)}.index();
  const Expr place = sym::size(".vector") * std::max(width, 2) + lane;
  const Expr offset = sym::substitute(access.offset, {{axis, place}});
  const auto step = sym::depends_on(offset, lane) ? sym::coefficient(offset, lane) : 0;
  return step && !scalars_->varies(offset, axis) ? step->constant() : std::nullopt;
}

bool Traffic::has_step(const Access& access, Expr axis, int width, int step) const {
  return step_of(access, axis, width) == step;
}

bool Traffic::is_shared(Expr axis, int length) const {
  return std::ranges::any_of(loads_, [&](const Access& load) {
    return scalars_->varies(load.offset, axis) && has_step(load, axis, length, 0);
  });
}

bool Traffic::is_invariant(Expr axis, int length) const {
  return std::ranges::all_of(
      indices_, [&](Expr index) { return has_step({.offset = index}, axis, length, 0); });
}

int Traffic::gather_cost(Expr axis, int width) const {
  const auto scatters = [&](const Access& access) {
    return scalars_->varies(access.offset, axis) && !has_step(access, axis, width, 1);
  };
  const auto gathers = [&](const Access& load) {
    return scatters(load) && !has_step(load, axis, width, 0) && !has_step(load, axis, width, 2);
  };
  return static_cast<int>(std::ranges::count_if(loads_, gathers) +
                          2 * std::ranges::count_if(stores_, scatters));
}

bool Traffic::is_consecutive(Expr axis, int width) const {
  return std::ranges::all_of(accesses(), [&](const Access& access) {
    return has_step(access, axis, width, 0) || has_step(access, axis, width, 1);
  });
}

// In units of one shuffle.
int Traffic::cost_of_vectors(const Axis& axis, int width) const {
  constexpr int kGather = 8;
  const auto cost_of_access = [&](const Access& access) {
    if (!scalars_->varies(access.offset, axis.index)) return 0;
    const auto step = step_of(access, axis.index, width);
    if (!step || std::abs(*step) > kernel::kDensestStride) return kGather;
    return step == 0 || step == 1 ? 0 : 1;
  };
  int cost = 0;
  for (const Access& load : loads_) cost += cost_of_access(load);
  for (const Access& store : stores_) cost += 2 * cost_of_access(store);
  // A very short axis leaves most lanes idle, which is about as bad as one gather and one scatter.
  if (sym::proves_lt(axis.extent, 4)) return cost + (3 * kGather);
  if (axis.extent == kernel::kDensestStride) return cost + kGather - 1;
  // The lanes of a short reduction are folded after few steps.
  return cost + (axis.reduced && sym::proves_lt(axis.extent, 32) ? 2 : 0);
}

int64_t Traffic::typical_stride(Expr axis) const {
  int64_t widest = 0;
  for (const Expr offset : indices_) {
    if (!sym::depends_on(offset, axis)) continue;
    const Expr step = sym::substitute(offset, {{axis, 1}}) - sym::substitute(offset, {{axis, 0}});
    sym::Map<int64_t> sizes;
    for (const Expr symbol : sym::symbols(step)) sizes.emplace(symbol, kTypicalSize);
    widest = std::max(widest, std::abs(sym::evaluate(step, sizes)));
  }
  return widest;
}

bool Traffic::walks_as_one(const Axis& outer, const Axis& inner) const {
  if (outer.index.constant() || inner.index.constant()) return false;
  return outer.reduced == inner.reduced && std::ranges::all_of(indices_, [&](Expr offset) {
           const auto outer_stride = sym::coefficient(offset, outer.index);
           const auto inner_stride = sym::coefficient(offset, inner.index);
           return outer_stride && inner_stride && *outer_stride == *inner_stride * inner.extent;
         });
}

Traffic::Loops Traffic::arrange(std::vector<Axis> axes, int width) const {
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  sym::Map<int64_t> strides;
  for (const Axis& axis : axes) strides.emplace(axis.index, typical_stride(axis.index));
  std::ranges::stable_sort(axes, {}, [&](const Axis& axis) { return strides.at(axis.index); });

  Loops loops;
  for (const Axis& axis : axes) {  // innermost first
    const auto inner = std::ranges::find_if(
        loops.axes, [&](const Axis& candidate) { return walks_as_one(axis, candidate); });
    if (inner == loops.axes.end()) {
      loops.axes.push_back(axis);
    } else {
      inner->extent = inner->extent * axis.extent;
      loops.origin = loops.origin.with(axis.index, 0);
    }
  }
  if (loops.axes.empty()) loops.axes.push_back({0, 1});

  std::vector<int> costs;
  for (const Axis& axis : loops.axes) {
    costs.push_back(loops.axes.size() == 1 ? 0 : cost_of_vectors(axis, width));
    if (costs.back() == 0) break;
  }
  loops.vector = loops.axes.size() - 1 - (std::ranges::min_element(costs) - costs.begin());
  std::ranges::reverse(loops.axes);
  return loops;
}

}  // namespace fw::lower
