#include "passes/fixed_point.h"

#include <algorithm>
#include <concepts>
#include <limits>

#include "base/arithmetic.h"
#include "graph/fixed_point.h"
#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Op;
using graph::Shape;
using graph::Value;
using sym::Expr;

// On noise, the error of a product grows with the root of this, and at 256 is 0.7 of TF32's.
constexpr int64_t kLongestGroup = 256;
constexpr double kLargestCode = std::numeric_limits<int16_t>::max();
// A step is a normal float32, and so is its reciprocal.
constexpr double kLeastPeak = 0x1p-110;
constexpr double kLargestPeak = 0x1p120;
// A group's range is too wide if half of its codes are below the first, or a sixth of a row's are
// below the second. After a trained GELU, that is so of up to 40% of the rows.
constexpr double kLeastFineCode = 64;
constexpr double kLeastCode = 4;
constexpr double kVotesOfVanishing = 5;
// A dense group has so many elements that reach this share of its peak.
constexpr double kFewestThatCount = graph::kMostSpikes + 1;
constexpr double kLeastThatCounts = 0x1p-12;
// A wide row keeps its form if as many reach this share.
constexpr double kLeastOfLarge = 0x1p-6;
// Each cut is that share of the one before, from the peak down.
constexpr int kCutsForSpikes = 3;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kExponentBits = 0x7f800000;
constexpr int64_t kFractionBits = 0x007fffff;

// An even length, and if there is a good one, one that divides the depth.
int64_t group_length(Expr depth) {
  const auto known = depth.constant();
  if (!known) return kLongestGroup;
  const int64_t fewest = ceil_div(*known, kLongestGroup);
  for (const int64_t unit : {32, 2}) {
    for (int64_t groups = fewest; groups <= fewest * 3 / 2; ++groups) {
      if (*known % (unit * groups) == 0) return *known / groups;
    }
  }
  return round_up(ceil_div(*known, fewest), 2);
}

class Converter {
 public:
  Converter(graph::Builder& out, Value x)
      : out_(out), flat_(out.type(x).shape), grouped_(flat_), depth_(flat_.back()) {
    const int64_t length = group_length(depth_);
    grouped_.back() = sym::ceil_div(depth_, length);
    grouped_.emplace_back(length);
    x_ = out.type(x).dtype == DType::F32 ? x : out.cast(x, DType::F32);
    flat_.back() = sym::round_up(depth_, length) - depth_;
    if (flat_.back() != 0) {
      const Value zeros = splat(out, graph::Scalar::from_bits(DType::F32, 0), flat_);
      x_ = out.concat({x_, zeros}, std::ssize(flat_) - 1);
    }
    flat_.back() = sym::round_up(depth_, length);
  }

  // Steps are powers of two, so small integers stay exact. The norms are taken relative to the
  // group's peak, since squares could overflow.
  Encoded convert(bool is_right) {
    Value groups = out_.reshape(x_, grouped_);
    const Value least_spikes = is_right ? 0 : remove_spikes(groups);
    const Value peak = reduce(Op::ReduceMax, apply(Op::Abs, groups));
    const Value unit = apply(Op::Max, peak, number(peak, kLeastPeak));
    const Value shares = apply(Op::Mul, groups, to_elements(reciprocal(unit)));
    const Value squares = reduce(Op::Sum, apply(Op::Mul, shares, shares));
    const Value for_norm = scaled(apply(Op::Sqrt, squares), 1 / graph::kLargestCodeNorm);
    const Value least = apply(Op::Max, for_norm, number(peak, 1 / kLargestCode));
    const Value step = next_power_of_two(apply(Op::Mul, least, unit));

    Value has_form = apply(Op::And, apply(Op::LessEqual, number(peak, kLeastPeak), peak),
                           apply(Op::LessEqual, peak, number(peak, kLargestPeak)));
    const Value codes = apply(Op::Mul, groups, to_elements(reciprocal(step)));
    const Value is_narrow = has_narrow_range(codes, !is_right);
    const Value has_large =
        several(apply(Op::LessEqual, number(shares, kLeastOfLarge), apply(Op::Abs, shares)));
    has_form = apply(Op::And, has_form,
                     is_right ? apply(Op::And, is_narrow, is_dense(shares))
                              : apply(Op::Or, is_narrow, has_large));
    const Value is_plain =
        is_right ? apply(Op::Not,
                         several(apply(Op::Less, apply(Op::Abs, codes), number(codes, kLeastCode))))
                 : is_narrow;
    const Value sign = apply(Op::Where, is_plain, number(peak, 1), number(peak, -1));
    const Value or_none =
        apply(Op::Where, apply(Op::Equal, peak, number(peak, 0)), peak, number(peak, kNaN));
    return {out_.cast(apply(Op::Round, out_.reshape(codes, flat_)), DType::I16),
            apply(Op::Where, has_form, apply(Op::Mul, step, sign), or_none), least_spikes};
  }

 private:
  // A group's spikes are those above the lowest cut that only a few reach. Returns a size that they
  // reach even if a fused producer rounds them differently when it computes them again.
  Value remove_spikes(Value& groups) {
    const Value sizes = apply(Op::Abs, groups);
    const auto reach = [&](Value cut) { return apply(Op::LessEqual, to_elements(cut), sizes); };
    Value cut = reduce(Op::ReduceMax, sizes);
    Value least = number(cut, kNaN);
    for (int i = 0; i < kCutsForSpikes; ++i) {
      cut = scaled(cut, kLeastOfLarge);
      least = apply(Op::Where, several(reach(cut)), least, cut);
    }
    groups = apply(Op::Where, reach(least), number(groups, 0), groups);
    return scaled(least, 0.5);
  }

  // A vote of the elements that are not zero. Trained weights may have many that vanish, for inputs
  // that are dead, so only a row's get more than one vote.
  Value has_narrow_range(Value codes, bool guards_vanishing) {
    const Value sizes = apply(Op::Abs, codes);
    const auto if_below = [&](double limit, double vote, Value otherwise) {
      const Value is_below = apply(Op::Less, sizes, number(sizes, limit));
      return apply(Op::Where, is_below, number(sizes, vote), otherwise);
    };
    Value votes = if_below(kLeastFineCode, -1, number(sizes, 1));
    if (guards_vanishing) votes = if_below(kLeastCode, -kVotesOfVanishing, votes);
    const Value zero = number(sizes, 0);
    const Value is_zero = apply(Op::Equal, sizes, zero);
    const Value total = reduce(Op::Sum, apply(Op::Where, is_zero, zero, votes));
    return apply(Op::LessEqual, number(total, 0), total);
  }

  // The padding counts too, or a short last group would never do.
  Value is_dense(Value shares) {
    Value counts = apply(Op::LessEqual, number(shares, kLeastThatCounts), apply(Op::Abs, shares));
    if (depth_ != flat_.back()) {
      const Value end = spread(out_, out_.size(depth_), {flat_.back()});
      Shape shape = grouped_;
      std::fill(shape.begin(), shape.end() - 2, 1);
      const Value is_padding =
          out_.reshape(apply(Op::LessEqual, end, out_.iota(flat_.back())), shape);
      counts = apply(Op::Or, counts, out_.broadcast(is_padding, grouped_));
    }
    return several(counts);
  }

  Value several(Value counts) {
    const Value total = reduce(Op::Sum, out_.cast(counts, DType::F32));
    return apply(Op::LessEqual, number(total, kFewestThatCount), total);
  }

  Value apply(Op op, std::same_as<Value> auto... operands) {
    return out_.elementwise(op, {operands...});
  }
  Value number(Value like, double value) {
    const graph::Type type = out_.type(like);
    return splat(out_, graph::Scalar::from_real(type.dtype, value), type.shape);
  }
  Value scaled(Value x, double factor) { return apply(Op::Mul, x, number(x, factor)); }
  Value reciprocal(Value x) { return apply(Op::Div, number(x, 1), x); }
  Value reduce(Op op, Value x) { return out_.reduce(op, x, {std::ssize(grouped_) - 1}); }

  Value to_elements(Value of_groups) {
    Shape shape = grouped_;
    shape.back() = 1;
    return out_.broadcast(out_.reshape(of_groups, shape), grouped_);
  }

  Value next_power_of_two(Value x) {
    const Value bits = out_.bitcast(x, DType::I32);
    const auto pattern = [&](int64_t value) {
      return splat(out_, graph::Scalar::from_bits(DType::I32, value), Shape(out_.type(x).shape));
    };
    const Value raised = apply(Op::Add, bits, pattern(kFractionBits));
    return out_.bitcast(apply(Op::And, raised, pattern(kExponentBits)), DType::F32);
  }

  graph::Builder& out_;
  Value x_ = 0;
  Shape flat_;
  Shape grouped_;
  Expr depth_;
};

}  // namespace

bool needs_padding(Expr depth) { return depth % group_length(depth) != 0; }

Encoded to_fixed_point(graph::Builder& out, Value x, bool is_right) {
  return Converter(out, x).convert(is_right);
}

}  // namespace fw::passes
