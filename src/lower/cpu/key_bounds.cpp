#include "lower/cpu/key_bounds.h"

#include "lower/elementwise.h"

namespace fw::lower::cpu {
namespace {

using graph::Op;

constexpr int kLanes = kernel::kCompressLanes;
constexpr int64_t kSampleSize = 1024;
constexpr int64_t kDeviation = 16;  // of the median's rank in such a sample
// A bracket need not be exact. For floats, this many halvings leave a 256th of a binade.
constexpr int64_t kBisections = 17;

Value fold(Op reduction, Value x) {
  return fold_lanes(x, [&](Value a, Value b) { return combine(reduction, a, b); });
}

// The total of `term` over a loop.
Value reduce(Emitter& kb, Op reduction, DType dtype, Expr count,
             const std::function<Value(Expr)>& term) {
  const auto total = kb.variable(splat(identity(kb, reduction, dtype), kLanes));
  kb.loop(count, [&](Expr i) { kb.set(total, combine(reduction, kb.get(total), term(i))); });
  return kb.get(total);
}

}  // namespace

// The groups alternate, so that each spans the sequence even if that is already in order.
Value bound_of_lowest(Emitter& kb, const Keys& keys, Expr count) {
  const Expr groups = sym::round_up(count, kLanes);
  const Lanes lanes{kLanes};
  const auto minima = [&](Expr vector) {
    return reduce(kb, Op::ReduceMin, keys.dtype, keys.count / groups, [&](Expr i) {
      return keys.at(i * groups + vector * kLanes + lanes.index(), lanes);
    });
  };
  return fold(Op::ReduceMax, reduce(kb, Op::ReduceMax, keys.dtype, groups / kLanes, minima));
}

Sample::Sample(Emitter& kb, const Keys& keys)
    : kb_(kb),
      population_(keys.count),
      size_(sym::min(keys.count / kLanes * kLanes, kSampleSize)),
      keys_(kb.scratch(keys.dtype, kSampleSize)) {
  // One key from each stretch, at an offset that follows no period which the data is likely to
  // have.
  kb.loop(size_, [&](Expr i) {
    const Expr first = i * population_ / size_;
    const Expr jitter = i * 0x9e37 % 0x10000 * (population_ / size_) / 0x10000;
    kb.store(keys_ + i, keys.at(first + jitter, {}));
  });
  const auto extreme = [&](Op reduction) {
    return fold(reduction, reduce(kb, reduction, keys.dtype, size_ / kLanes, [&](Expr v) {
                  return kb.load_vector(keys_ + v * kLanes, kLanes);
                }));
  };
  extremes_ = {extreme(Op::ReduceMin), extreme(Op::ReduceMax)};
}

Sample::Range Sample::near(Expr rank, int deviations) const {
  const DType dtype = keys_.dtype;
  // A sample that lacks only a few keys is off by no more than those.
  const Expr deviation = sym::min(population_ - size_ + 1, kDeviation);
  const Value wanted = kb_.index(rank * size_ / population_ + deviations * deviation);
  const auto low = kb_.variable(extremes_.low);
  const auto high = kb_.variable(extremes_.high);
  kb_.loop(kBisections, [&](Expr /*step*/) {
    const Value a = kb_.get(low);
    const Value b = kb_.get(high);
    const Value middle = (a & b) + ((a ^ b) >> 1);
    const Value above = reduce(kb_, Op::Sum, DType::I32, size_ / kLanes, [&](Expr v) {
      return convert(middle < kb_.load_vector(keys_ + v * kLanes, kLanes), DType::I32);
    });
    const Value is_below = wanted < kb_.index(size_) - convert(fold(Op::Sum, above), DType::I64);
    kb_.set(low, select(is_below | equal(a, b), a, middle + 1));
    kb_.set(high, select(is_below, middle, b));
  });
  return {
      select(wanted <= 0, identity(kb_, Op::ReduceMax, dtype), kb_.get(low)),
      select(wanted >= kb_.index(size_ - 1), identity(kb_, Op::ReduceMin, dtype), kb_.get(high))};
}

}  // namespace fw::lower::cpu
