#include "interp/irregular.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/format.h"
#include "interp/elementwise.h"

namespace fw::interp {

void repeat(Tensor& result, const Tensor& counts) {
  int64_t filled = 0;
  for (int64_t i = 0; i < counts.size(); ++i) {
    for (int64_t left = counts[i].integer(); left > 0 && filled < result.size(); --left) {
      result.set(filled++, Scalar::from_bits(DType::I64, i));
    }
  }
}

void argsort(Tensor& result, const Tensor& keys, int64_t first) {
  const int64_t count = result.shape.back();
  const int64_t width = keys.shape.back();
  const int64_t rows = keys.shape[keys.shape.size() - 2];
  if (first < 0 || first + count > rows)
    throw InvalidInput(fmt::format("cannot take {} of {} rows", first + count, rows));

  std::vector<int64_t> order(rows);
  for (int64_t batch = 0; batch * count < result.size(); ++batch) {
    const auto key = [&](int64_t row, int64_t j) { return keys[(batch * rows + row) * width + j]; };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      int64_t j = 0;
      while (j < width && key(a, j) == key(b, j)) ++j;
      return j < width && apply(graph::Op::Less, DType::Bool, {{key(a, j), key(b, j)}}).bits() != 0;
    });
    for (int64_t i = 0; i < count; ++i) {
      result.set(batch * count + i, Scalar::from_bits(DType::I64, order[first + i]));
    }
  }
}

}  // namespace fw::interp
