#include "frozen/narrowing.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

namespace fw::frozen {
namespace {

// The bits of float32 magnitudes.
constexpr int32_t kMagnitude = 0x7fffffff;
constexpr int32_t kInfinity = 0x7f800000;
constexpr int32_t kQuietNaN = 0x7fc00000;
constexpr int32_t kLeastNormalHalf = std::bit_cast<int32_t>(0x1p-14F);
constexpr int32_t kGreatestHalf = std::bit_cast<int32_t>(65504.0F);

// Both tests compare bits, because a thread that flushes subnormals would take those for zero. They
// return nonzero for a value that does not fit, and have no branch, so that a row is vectorized.
int32_t lost_in_bfloat16(int32_t magnitude) {
  const int32_t has_payload = int32_t{magnitude > kInfinity} & int32_t{magnitude != kQuietNaN};
  return (magnitude & 0xffff) | has_payload;
}

int32_t lost_in_float16(int32_t magnitude) {
  // Adding 0.5 rounds to a multiple of 2^-24, which is the spacing of float16's subnormals.
  const auto rounded = std::bit_cast<int32_t>((std::bit_cast<float>(magnitude) + 0.5F) - 0.5F);
  const int32_t underflows = int32_t{magnitude < kLeastNormalHalf} & int32_t{rounded != magnitude};
  const int32_t overflows = int32_t{magnitude > kGreatestHalf} & int32_t{magnitude != kInfinity} &
                            int32_t{magnitude != kQuietNaN};
  return (magnitude & 0x1fff) | underflows | overflows;
}

struct Axis {
  int64_t size;
  int64_t byte_stride;
};

// It stops after the first row that does not fit, which for most weights is their first.
template <int32_t (*lost)(int32_t)>
bool fits(const std::byte* data, std::span<const Axis> axes) {
  const auto [size, stride] = axes.front();
  if (axes.size() > 1) {
    for (int64_t i = 0; i < size; ++i) {
      if (!fits<lost>(data + (i * stride), axes.subspan(1))) return false;
    }
    return true;
  }
  const auto row_fits = [data, count = size](int64_t step) {
    int32_t any_lost = 0;
    for (int64_t i = 0; i < count; ++i) {
      int32_t bits = 0;
      std::memcpy(&bits, data + (i * step), sizeof bits);
      any_lost |= lost(bits & kMagnitude);
    }
    return any_lost == 0;
  };
  return stride == sizeof(float) ? row_fits(sizeof(float)) : row_fits(stride);
}

}  // namespace

DType narrowest_dtype(const runtime::Tensor& weight) {
  const auto& [dtype, shape, strides] = weight.layout;
  if (dtype != DType::F32 || shape.size() < 2 || weight.layout.bytes() == 0) return dtype;
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1) axes.push_back({shape[i], strides[i] * size_of(dtype)});
  }
  if (axes.empty()) axes.push_back({1, 0});
  std::ranges::sort(axes, std::greater(), &Axis::byte_stride);

  const auto* data = static_cast<const std::byte*>(weight.memory.data);
  if (fits<lost_in_bfloat16>(data, axes)) return DType::BF16;
  return fits<lost_in_float16>(data, axes) ? DType::F16 : dtype;
}

}  // namespace fw::frozen
