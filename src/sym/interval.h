// Ranges of integers, and arithmetic on them. A result holds every value that the operation can
// give, and may hold more.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace fw::sym {

// Both ends belong to it, but for the two infinities.
struct Interval {
  static constexpr int64_t kMinusInfinity = INT64_MIN;
  static constexpr int64_t kInfinity = INT64_MAX;

  int64_t low = kMinusInfinity;
  int64_t high = kInfinity;

  static Interval of(int64_t value);

  [[nodiscard]] bool has_low() const { return low != kMinusInfinity; }
  [[nodiscard]] bool has_high() const { return high != kInfinity; }
  [[nodiscard]] bool is_empty() const { return low > high; }
  [[nodiscard]] bool contains(int64_t value) const { return low <= value && value <= high; }

  auto operator<=>(const Interval&) const = default;
};

Interval intersect(Interval a, Interval b);

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval square(Interval a);
// Over the divisors other than zero.
Interval operator/(Interval a, Interval b);
Interval operator%(Interval a, Interval b);
Interval min(Interval a, Interval b);
Interval max(Interval a, Interval b);

// "1 <= n <= 64", without the ends that are infinite.
std::string to_string(Interval range, const std::string& subject);

}  // namespace fw::sym
