#include "frozen/fingerprint.h"

#include <cstddef>
#include <cstring>

namespace fw::frozen {

uint64_t fingerprint(const runtime::Tensor& weight) {
  constexpr int64_t kIntervals = 3;
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const auto& [memory, layout] = weight;
  auto hash = reinterpret_cast<uint64_t>(memory.data);
  if (layout.bytes() == 0) return hash;
  const int64_t size = size_of(layout.dtype);
  for (int64_t i = 0; i <= kIntervals; ++i) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < layout.shape.size(); ++axis)
      offset += (layout.shape[axis] - 1) * i / kIntervals * layout.strides[axis];
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(memory.data) + (offset * size), size);
    hash = (hash ^ bits) * kOdd;
  }
  return hash;
}

}  // namespace fw::frozen
