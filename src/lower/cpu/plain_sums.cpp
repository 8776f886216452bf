#include "lower/cpu/plain_sums.h"

#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int kChains = 2;  // of multiply-adds, which hide each other's latency

void add_product(Emitter& kb, const Contraction& matmul, Point place, kernel::Variable sum,
                 std::optional<Value> active = {}) {
  const Value a = kb.value(matmul.large.element, place);
  const Value more = mul_add(a, kb.value(matmul.small.element, place), kb.get(sum));
  kb.set(sum, active ? select(*active, more, kb.get(sum)) : more);
}

}  // namespace

void plain_sums(Emitter& kb, const Contraction& matmul, const Point& line, Expr axis, Expr first,
                const Lanes& lanes, const Pointer& sums) {
  const Axis& depth = matmul.depth;
  const Value zero = kb.constant(DType::F32, 0);
  const Traffic operands(kb.scalars(), {matmul.large.element, matmul.small.element});
  if (operands.gather_cost(axis, lanes.width) <= operands.gather_cost(depth.index, matmul.width)) {
    const auto sum = kb.variables(kChains, splat(zero, lanes.width));
    const auto add = [&](Expr k, int chain) {
      add_product(kb, matmul, line.along(axis, first, lanes).with(depth.index, k), sum[chain]);
    };
    kb.loop(depth.extent / kChains, [&](Expr i) {
      for (int chain = 0; chain < kChains; ++chain) add(i * kChains + chain, chain);
    });
    kb.loop(depth.extent % kChains, [&](Expr i) { add(depth.extent - 1 - i, 0); });
    kb.store_vector(sums, kb.get(sum[0]) + kb.get(sum[1]));
    return;
  }
  kb.loop(lanes.active, [&](Expr j) {
    const auto sum = kb.variable(splat(zero, matmul.width));
    for_vectors(kb, depth.extent, matmul.width, [&](Expr k, const Lanes& steps) {
      add_product(kb, matmul, line.with(axis, first + j).along(depth.index, k, steps), sum,
                  kb.mask(steps));
    });
    kb.store(sums + j, fold_lanes(kb.get(sum), [](Value a, Value b) { return a + b; }));
  });
}

}  // namespace fw::lower::cpu
