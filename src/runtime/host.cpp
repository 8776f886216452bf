#include "runtime/host.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace fw::runtime {

int64_t Layout::bytes() const {
  int64_t elements = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 0) return 0;
    elements = checked_add(elements, checked_mul(shape[axis] - 1, strides[axis]));
  }
  return checked_mul(elements, size_of(dtype));
}

bool Layout::has_type_of(const Layout& other) const {
  return dtype == other.dtype && std::ranges::equal(shape, other.shape);
}

bool Layout::has_places_of(const Layout& other) const {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis])
      return std::ranges::count(shape, 0) != 0;
  }
  return true;
}

Memory Host::allocate_bytes(int64_t count) {
  const int64_t stride = 1;
  return allocate({DType::U8, {&count, 1}, {&stride, 1}});
}

}  // namespace fw::runtime
