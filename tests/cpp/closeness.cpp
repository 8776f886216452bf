#include "closeness.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"

namespace fw::test {
namespace {

using graph::Scalar;

// Keeps the bound from vanishing when every element happens to be near zero.
constexpr double kLeastScale = 0.1;

double scale_of(const interp::Tensor& tensor) {
  double scale = kLeastScale;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (std::isfinite(tensor[i].real())) scale = std::max(scale, std::abs(tensor[i].real()));
  }
  return scale;
}

bool is_close(Scalar actual, Scalar expected, Tolerance tolerance, double scale) {
  const double a = actual.real();
  const double e = expected.real();
  if (std::isnan(a) || std::isnan(e)) return std::isnan(a) && std::isnan(e);
  if (std::isinf(a) || std::isinf(e)) return a == e;
  if (!tolerance.ulps) return std::abs(a - e) <= tolerance.fraction * scale;
  const uint64_t distance =
      std::max(actual.bits(), expected.bits()) - std::min(actual.bits(), expected.bits());
  return distance <= static_cast<uint64_t>(*tolerance.ulps);
}

}  // namespace

double fraction_for(const graph::Graph& graph) {
  const auto uses = [&](DType dtype) {
    return std::ranges::any_of(graph.nodes,
                               [&](const graph::Node& n) { return n.type.dtype == dtype; });
  };
  if (uses(DType::BF16)) return 3e-2;
  if (uses(DType::F16)) return 4e-3;
  return uses(DType::F32) ? 1e-5 : 1e-13;
}

testing::AssertionResult is_close(const interp::Tensor& actual, const interp::Tensor& expected,
                                  Tolerance tolerance) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return testing::AssertionFailure() << fmt::format("got {}{}, expected {}{}", actual.dtype,
                                                      actual.shape, expected.dtype, expected.shape);
  }
  const bool floats = is_float(expected.dtype);
  const double scale = floats ? scale_of(expected) : 0;
  std::vector<std::string> misses;
  for (int64_t i = 0; i < expected.size() && misses.size() < 5; ++i) {
    if (floats ? is_close(actual[i], expected[i], tolerance, scale) : actual[i] == expected[i])
      continue;
    misses.push_back(fmt::format("element {} is {}, expected {}", i, actual[i], expected[i]));
  }
  if (!floats && misses.empty()) return testing::AssertionFailure() << "a bool is neither 0 nor 1";
  if (misses.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format("{}", fmt::join(misses, "; "));
}

}  // namespace fw::test
