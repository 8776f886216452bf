#include "interp/tensor.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/format.h"

namespace fw::interp {
namespace {

int64_t elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, checked_mul);
}

}  // namespace

Tensor Tensor::zeros(DType dtype, Shape shape) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw InvalidInput(fmt::format("the shape {} has a negative size", shape));
  }
  std::vector<std::byte> data(checked_mul(elements(shape), size_of(dtype)));
  return {dtype, std::move(shape), std::move(data)};
}

Tensor Tensor::of(Scalar scalar) {
  Tensor tensor = zeros(scalar.dtype(), {});
  tensor.set(0, scalar);
  return tensor;
}

int64_t Tensor::size() const { return elements(shape); }

int64_t Tensor::position(Index index) const {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = (position * shape[axis]) + index[axis];
  }
  return position;
}

void for_each_index(const Shape& shape, const std::function<void(Index, int64_t)>& visit) {
  std::vector<int64_t> index(shape.size());
  const int64_t count = elements(shape);
  for (int64_t position = 0; position < count; ++position) {
    visit(index, position);
    for (size_t axis = shape.size(); axis > 0 && ++index[axis - 1] == shape[axis - 1]; --axis) {
      index[axis - 1] = 0;
    }
  }
}

}  // namespace fw::interp
