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

constexpr size_t kScoresPerBlock = 2048;

// Each lane folds every 32nd score, so no step waits for the one before it.
Lanes fold_lanes(std::span<const float> scores, float start, const auto& step) {
  Lanes lanes;
  lanes.fill(start);
  for (; scores.size() >= lanes.size(); scores = scores.subspan(lanes.size())) {
#pragma GCC unroll 1  // unrolled, it would not be vectorized
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = step(lanes[i], scores[i]);
  }
  for (size_t i = 0; i < scores.size(); ++i) lanes[i] = step(lanes[i], scores[i]);
  return lanes;
}

#if defined(__x86_64__)
[[gnu::target("avx2"), gnu::flatten]]
auto with_avx2(const auto& sweep) {
  return sweep();
}

[[gnu::target("avx512f"), gnu::flatten]]
auto with_avx512(const auto& sweep) {
  return sweep();
}
#endif

// The runtime is built for the oldest CPUs. Wider vectors give the same bits.
auto with_widest_vectors(const auto& sweep) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return with_avx512(sweep);
  if (__builtin_cpu_supports("avx2")) return with_avx2(sweep);
#endif
  return sweep();
}

Lanes fold(std::span<const float> scores, float start, const auto& step) {
  return with_widest_vectors([&] { return fold_lanes(scores, start, step); });
}

constexpr auto kHigher = [](float most, float x) {
  const auto nan = -static_cast<uint32_t>(std::isnan(x));  // all bits, or none
  return std::bit_cast<float>(std::bit_cast<uint32_t>(x > most ? x : most) | nan);
};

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
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  Lanes lanes = fold(scores, kLowest, kHigher);
  for (size_t half = lanes.size() / 2; half > 0; half /= 2)
    for (size_t i = 0; i < half; ++i) lanes[i] = kHigher(lanes[i], lanes[half + i]);
  return lanes[0];
}

size_t place_of_highest(std::span<const float> scores) {
  size_t start = 0;  // of the block that has it
  float peak = -std::numeric_limits<float>::infinity();
  for (size_t first = 0; first < scores.size() && !std::isnan(peak); first += kScoresPerBlock) {
    const float own =
        highest(scores.subspan(first, std::min(kScoresPerBlock, scores.size() - first)));
    if (own <= peak) continue;
    peak = own;
    start = first;
  }
  const auto is_peak = [&](float x) { return x == peak || std::isnan(x); };
  return std::ranges::find_if(scores.subspan(start), is_peak) - scores.begin();
}

float log_total(std::span<const float> scores) {
  const float peak = highest(scores);
  if (!std::isfinite(peak)) return peak;
  const Lanes sums = fold(scores, 0, [peak](float sum, float x) {
    return sum + power_of_two((x - peak) * std::numbers::log2e_v<float>);
  });
  return peak + std::log(std::reduce(sums.begin(), sums.end()));
}

bool normalize(std::span<float> scores) {
  const float total = log_total(scores);
  if (!std::isfinite(total)) return false;
  with_widest_vectors([scores, total] {
    for (float& score : scores) score -= total;
  });
  return true;
}

}  // namespace fw::saved
