#include "saved/scores.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <numeric>

namespace fw::saved {
namespace {

using Lanes = std::array<float, 32>;

// Of exp, from the fifth power down.
constexpr std::array kSeries = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};

// Each lane folds every 32nd score, so no step waits for the one before it.
Lanes fold(std::span<const float> scores, float start, const auto& step) {
  Lanes lanes;
  lanes.fill(start);
  for (; scores.size() >= lanes.size(); scores = scores.subspan(lanes.size())) {
#pragma GCC unroll 1  // unrolled, it would not be vectorized
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = step(lanes[i], scores[i]);
  }
  for (size_t i = 0; i < scores.size(); ++i) lanes[i] = step(lanes[i], scores[i]);
  return lanes;
}

// 2^x for x <= 0, to about 1e-7, as 2^n times a Taylor series of the rest. Below -126 it is 0.
[[gnu::always_inline]] inline float power_of_two(float x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // a sum with it has n's exponent in its low bits
  const float shifted = x + kRounder;
  const float rest = (x - (shifted - kRounder)) * std::numbers::ln2_v<float>;
  float series = 1.0F / 720;
  for (const float coefficient : kSeries) series = (series * rest) + coefficient;
  const float power = series * std::bit_cast<float>(std::bit_cast<uint32_t>(shifted) << 23);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(power) & -static_cast<uint32_t>(!(x < -126)));
}

}  // namespace

float highest(std::span<const float> scores) {
  return std::ranges::max(fold(scores, -std::numeric_limits<float>::infinity(),
                               [](float most, float x) { return x > most ? x : most; }));
}

float log_total(std::span<const float> scores) {
  const float peak = highest(scores);
  if (std::isinf(peak)) return peak;
  const Lanes sums = fold(scores, 0, [peak](float sum, float x) {
    return sum + power_of_two((x - peak) * std::numbers::log2e_v<float>);
  });
  return peak + std::log(std::reduce(sums.begin(), sums.end()));
}

}  // namespace fw::saved
