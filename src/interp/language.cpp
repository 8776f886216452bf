#include "interp/language.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "graph/packed_codes.h"
#include "graph/paged_attention.h"

namespace fw::interp {
namespace {

void rotate(std::vector<float>& x) {
  for (size_t distance = 1; distance < x.size(); distance *= 2) {
    for (size_t i = 0; i < x.size(); ++i) {
      if ((i & distance) != 0) continue;
      const float first = x[i];
      x[i] = first + x[i + distance];
      x[i + distance] = first - x[i + distance];
    }
  }
}

// The group's values after they have been rounded to codes.
std::vector<double> quantized(const std::vector<float>& x) {
  float peak = 0;
  for (const float each : x) peak = std::isfinite(each) ? std::max(peak, std::abs(each)) : NAN;
  const float step = std::max(peak / graph::kLargestInputCode, std::numeric_limits<float>::min());
  std::vector<double> values;
  values.reserve(x.size());
  for (const float each : x) values.push_back(double{std::nearbyint(each / step)} * step);
  return values;
}

// The code of one step of a column, whose first word is at `start`.
int64_t code_at(const Tensor& words, int64_t start, int bits, int64_t step) {
  const int64_t chunk = step / graph::kStepsPerCodeChunk * bits;
  const auto quad = static_cast<int>(step / 4 % graph::kQuadsPerChunk);
  uint64_t bytes = 0;
  for (const graph::BitField& field : graph::fields_of_quad(bits, quad)) {
    const uint64_t word = words[start + ((chunk + field.word) * words.shape.back())].bits();
    bytes |= ((word >> field.shift) & field.mask()) << field.position;
  }
  return static_cast<int64_t>((bytes >> (step % 4 * 8)) & 0xff);
}

}  // namespace

void hadamard(Tensor& result, const Tensor& x, int64_t block) {
  std::vector<float> own(block);
  for (int64_t first = 0; first < x.size(); first += block) {
    for (int64_t i = 0; i < block; ++i) own[i] = static_cast<float>(x[first + i].real());
    rotate(own);
    for (int64_t i = 0; i < block; ++i)
      result.set(first + i, Scalar::from_real(DType::F32, own[i]));
  }
}

void packed_matmul(Tensor& result, Operands operands, bool rotates) {
  const Tensor& x = *operands[0];
  const Tensor& words = *operands[graph::kCodeWords];
  const int64_t depth = x.shape.back();
  const int64_t columns = result.shape.back();
  const int64_t lines = words.shape.end()[-2];
  const int64_t groups = operands[graph::kGroupScales]->shape.end()[-2];
  const auto bits = static_cast<int>(lines * graph::kStepsPerCodeChunk / depth);

  for (int64_t row = 0; row < x.size() / depth; ++row) {
    const int64_t expert = graph::has_experts(operands.size())
                               ? std::clamp<int64_t>((*operands[graph::kRowExperts])[row].integer(),
                                                     0, words.shape[0] - 1)
                               : 0;
    std::vector<double> sums(columns);
    for (int64_t group = 0; group < groups; ++group) {
      std::vector<float> own(depth / groups);
      const int64_t first = group * std::ssize(own);
      for (int64_t k = 0; k < std::ssize(own); ++k)
        own[k] = static_cast<float>(x[(row * depth) + first + k].real());
      if (rotates) rotate(own);
      const std::vector<double> values = quantized(own);
      for (int64_t j = 0; j < columns; ++j) {
        const int64_t place = (((expert * groups) + group) * columns) + j;
        const double scale = (*operands[graph::kGroupScales])[place].real();
        const double offset = (*operands[graph::kGroupOffsets])[place].real();
        for (int64_t k = 0; k < std::ssize(values); ++k) {
          const int64_t code = code_at(words, (expert * lines * columns) + j, bits, first + k);
          sums[j] += values[k] * ((static_cast<double>(code) * scale) - offset);
        }
      }
    }
    for (int64_t j = 0; j < columns; ++j)
      result.set((row * columns) + j, Scalar::from_real(result.dtype, sums[j]));
  }
}

void paged_attention(Tensor& result, Operands operands, int64_t window) {
  const Tensor& q = *operands[0];
  const Tensor& k = *operands[1];
  const Tensor& v = *operands[2];
  const Tensor& table = *operands[graph::kPageTable];
  const int64_t capacity = table.shape[1] * kPageLength;
  const bool is_cross = window == graph::kCrossAttention;
  const Tensor* bias = operands.size() > graph::kPagedBias ? operands[graph::kPagedBias] : nullptr;
  const auto clamped = [&](size_t operand, int64_t i, int64_t least, int64_t most) {
    return std::clamp((*operands[operand])[i].integer(), least, most);
  };
  const auto at = [](const Tensor& x, const Shape& index) { return x[x.position(index)].real(); };

  for (int64_t sequence = 0; sequence < table.shape[0] && k.shape[1] > 0 && capacity > 0;
       ++sequence) {
    const int64_t first = clamped(graph::kSequenceStarts, sequence, 0, q.shape[1]);
    const int64_t end = clamped(graph::kSequenceStarts, sequence + 1, first,
                                is_cross ? q.shape[1] : std::min(q.shape[1], first + capacity));
    const int64_t length =
        clamped(graph::kSequenceLengths, sequence, is_cross ? 1 : end - first, capacity);
    const auto page = [&](int64_t position) {
      return clamped(graph::kPageTable, table.position(Shape{sequence, position / kPageLength}), 0,
                     k.shape[1] - 1);
    };
    for_each_index(Shape{q.shape[0], end - first, q.shape[2]}, [&](Index i, int64_t) {
      const int64_t high = is_cross ? length : length - (end - first) + i[1] + 1;
      const int64_t low = window <= 0 ? 0 : std::max<int64_t>(high - window, 0);
      std::vector<double> weights(high - low);
      for (int64_t j = low; j < high; ++j) {
        if (bias != nullptr) weights[j - low] = at(*bias, {i[0], first + i[1], i[2], j});
        for (int64_t f = 0; f < q.shape[3]; ++f) {
          weights[j - low] += at(q, {i[0], first + i[1], i[2], f}) * (*operands[3])[0].real() *
                              at(k, {i[0], page(j), f, j % kPageLength});
        }
      }
      const double highest = std::ranges::max(weights);
      for (double& weight : weights) weight = std::exp(weight - highest);
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (int64_t f = 0; f < result.shape[3]; ++f) {
        double sum = 0;
        for (int64_t j = low; j < high; ++j)
          sum += weights[j - low] * at(v, {i[0], page(j), j % kPageLength, f});
        result.set(result.position(Shape{i[0], first + i[1], i[2], f}),
                   Scalar::from_real(result.dtype, sum / total));
      }
    });
  }
}

}  // namespace fw::interp
