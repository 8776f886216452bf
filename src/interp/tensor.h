// The interpreter's values: dense, row-major tensors that own their elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "graph/scalar.h"

namespace fw::interp {

using graph::Scalar;
using Shape = std::vector<int64_t>;
using Index = std::span<const int64_t>;

struct Tensor {
  DType dtype = DType::Opaque;
  Shape shape;
  std::vector<std::byte> data;

  static Tensor zeros(DType dtype, Shape shape);
  static Tensor of(Scalar scalar);  // of rank 0

  [[nodiscard]] int64_t size() const;
  [[nodiscard]] int64_t position(Index index) const;

  Scalar operator[](int64_t position) const { return Scalar::load(dtype, data, position); }
  void set(int64_t position, Scalar scalar) { scalar.store(data, position); }

  bool operator==(const Tensor&) const = default;
};

using Operands = std::span<const Tensor* const>;

// Visits every index of a shape in row-major order, with its position in that order.
void for_each_index(const Shape& shape, const std::function<void(Index, int64_t)>& visit);

}  // namespace fw::interp
