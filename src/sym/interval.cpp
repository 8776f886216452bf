#include "sym/interval.h"

#include <algorithm>
#include <array>
#include <optional>

namespace fw::sym {
namespace {

// An end of an interval, with room for any sum or product of two.
__extension__ using Wide = __int128;

constexpr Wide kBeyond = Wide{1} << 100;  // stands for infinity

Wide low_of(Interval a) { return a.has_low() ? a.low : -kBeyond; }
Wide high_of(Interval a) { return a.has_high() ? a.high : kBeyond; }
bool is_infinite(Wide end) { return end == kBeyond || end == -kBeyond; }
Wide sign(Wide end) { return static_cast<int>(end > 0) - static_cast<int>(end < 0); }

// An end that does not fit moves outward.
Interval between(Wide low, Wide high) {
  return {static_cast<int64_t>(std::clamp<Wide>(low, INT64_MIN, INT64_MAX - 1)),
          static_cast<int64_t>(std::clamp<Wide>(high, INT64_MIN + 1, INT64_MAX))};
}

// For an operation that is monotonic in each operand.
Interval over_corners(Interval a, Interval b, Wide (*apply)(Wide, Wide)) {
  const auto [low, high] =
      std::ranges::minmax(std::array{apply(low_of(a), low_of(b)), apply(low_of(a), high_of(b)),
                                     apply(high_of(a), low_of(b)), apply(high_of(a), high_of(b))});
  return between(low, high);
}

Wide multiply(Wide a, Wide b) {
  return is_infinite(a) || is_infinite(b) ? sign(a) * sign(b) * kBeyond : a * b;
}

Wide divide(Wide a, Wide b) {
  if (is_infinite(a)) return sign(a) * sign(b) * kBeyond;
  return (a / b) - static_cast<int>(a % b != 0 && sign(a) != sign(b));
}

// Joins what an operation gives for the negative divisors and for the positive ones.
Interval over_divisors(Interval b, const auto& apply) {
  std::optional<Interval> all;
  for (const Interval side : {Interval{.high = -1}, Interval{.low = 1}}) {
    if (intersect(b, side).is_empty()) continue;
    const Interval part = apply(intersect(b, side));
    all = all ? Interval{std::min(all->low, part.low), std::max(all->high, part.high)} : part;
  }
  return all.value_or(Interval{});
}

}  // namespace

Interval Interval::of(int64_t value) { return between(value, value); }

Interval intersect(Interval a, Interval b) {
  return {std::max(a.low, b.low), std::min(a.high, b.high)};
}

Interval operator+(Interval a, Interval b) {
  return between(low_of(a) + low_of(b), high_of(a) + high_of(b));
}

Interval operator*(Interval a, Interval b) { return over_corners(a, b, multiply); }

Interval square(Interval a) { return intersect(a * a, {.low = 0}); }

Interval operator/(Interval a, Interval b) {
  return over_divisors(b, [&](Interval divisors) { return over_corners(a, divisors, divide); });
}

Interval operator%(Interval a, Interval b) {
  return over_divisors(b, [&](Interval divisors) {
    if (divisors.high < 0) return between(low_of(divisors) + 1, 0);
    return between(0, std::min(high_of(divisors) - 1, a.low >= 0 ? high_of(a) : kBeyond));
  });
}

Interval min(Interval a, Interval b) { return {std::min(a.low, b.low), std::min(a.high, b.high)}; }
Interval max(Interval a, Interval b) { return {std::max(a.low, b.low), std::max(a.high, b.high)}; }

std::string to_string(Interval range, const std::string& subject) {
  return (range.has_low() ? std::to_string(range.low) + " <= " : "") + subject +
         (range.has_high() ? " <= " + std::to_string(range.high) : "");
}

}  // namespace fw::sym
