#include "lower/cpu/plain_sums.h"

#include <array>
#include <functional>
#include <vector>

#include "lower/traffic.h"

namespace fw::lower::cpu {
namespace {

constexpr int kChains = 2;  // of multiply-adds, which hide each other's latency

// One step of each line, whose sums are these. The lines share the large operand's element.
void add_products(Emitter& kb, const Contraction& matmul, std::span<const PlainLine> lines,
                  const std::function<Point(const Point&)>& place_of,
                  const std::vector<kernel::Variable>& sums, std::optional<Value> active = {}) {
  Point shared = place_of(lines[0].point);
  const Value a = kb.value(matmul.large.element, shared);
  for (size_t i = 0; i < lines.size(); ++i) {
    Point place = place_of(lines[i].point);
    const Value more = mul_add(a, kb.value(matmul.small.element, place), kb.get(sums[i]));
    kb.set(sums[i], active ? select(*active, more, kb.get(sums[i])) : more);
  }
}

}  // namespace

void plain_sums(Emitter& kb, const Contraction& matmul, std::span<const PlainLine> lines, Expr axis,
                Expr first, const Lanes& lanes) {
  const Axis& depth = matmul.depth;
  const auto zeros = [&](int width) {
    return kb.variables(static_cast<int>(lines.size()), splat(kb.constant(DType::F32, 0), width));
  };
  const Traffic operands(kb.scalars(), {matmul.large.element, matmul.small.element});
  if (operands.gather_cost(axis, lanes.width) <= operands.gather_cost(depth.index, matmul.width)) {
    const std::array<std::vector<kernel::Variable>, kChains> sums = {zeros(lanes.width),
                                                                     zeros(lanes.width)};
    const auto add = [&](Expr k, int chain) {
      const auto place_of = [&](const Point& line) {
        return line.along(axis, first, lanes).with(depth.index, k);
      };
      add_products(kb, matmul, lines, place_of, sums.at(chain));
    };
    kb.loop(depth.extent / kChains, [&](Expr i) {
      for (int chain = 0; chain < kChains; ++chain) add(i * kChains + chain, chain);
    });
    kb.loop(depth.extent % kChains, [&](Expr i) { add(depth.extent - 1 - i, 0); });
    for (size_t i = 0; i < lines.size(); ++i)
      kb.store_vector(lines[i].sums, kb.get(sums[0][i]) + kb.get(sums[1][i]));
    return;
  }
  kb.loop(lanes.active, [&](Expr j) {
    const std::vector<kernel::Variable> sums = zeros(matmul.width);
    for_vectors(kb, depth.extent, matmul.width, [&](Expr k, const Lanes& steps) {
      const auto place_of = [&](const Point& line) {
        return line.with(axis, first + j).along(depth.index, k, steps);
      };
      add_products(kb, matmul, lines, place_of, sums, kb.mask(steps));
    });
    for (size_t i = 0; i < lines.size(); ++i)
      kb.store(lines[i].sums + j,
               fold_lanes(kb.get(sums[i]), [](Value a, Value b) { return a + b; }));
  });
}

}  // namespace fw::lower::cpu
