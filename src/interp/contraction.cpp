#include "interp/contraction.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/winograd.h"
#include "interp/elementwise.h"

namespace fw::interp {
namespace {

using graph::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Scalar identity(Op reduction, DType dtype) {
  const Op combine = graph::step_of(reduction);
  if (combine == Op::Add) return Scalar::from_bits(dtype, 0);
  if (combine == Op::Mul) return cast(Scalar::from_bits(DType::I64, 1), dtype);
  if (is_float(dtype)) return Scalar::from_real(dtype, combine == Op::Max ? -kInfinity : kInfinity);
  const uint64_t lowest = is_signed(dtype) ? uint64_t{1} << ((size_of(dtype) * 8) - 1) : 0;
  return Scalar::from_bits(dtype, combine == Op::Max ? lowest : ~lowest);
}

// The elements as doubles, or as integers that wrap.
template <typename T>
std::vector<T> widen(const Tensor& x) {
  std::vector<T> elements(x.size());
  for (size_t i = 0; i < elements.size(); ++i) {
    if constexpr (std::is_same_v<T, double>) {
      elements[i] = x[i].real();
    } else {
      elements[i] = x[i].bits();
    }
  }
  return elements;
}

void set_row(Tensor& result, int64_t row, const std::vector<double>& values) {
  int64_t position = row * std::ssize(values);
  for (const double value : values) result.set(position++, Scalar::from_real(result.dtype, value));
}

void set_row(Tensor& result, int64_t row, const std::vector<uint64_t>& values) {
  int64_t position = row * std::ssize(values);
  for (const uint64_t bits : values) result.set(position++, Scalar::from_bits(result.dtype, bits));
}

int64_t rows(const Tensor& matrix) { return matrix.shape[matrix.shape.size() - 2]; }
int64_t columns(const Tensor& matrix) { return matrix.shape.back(); }

// The rows of all of a batch's matrices that hold any element.
int64_t all_rows(const Tensor& matrix) {
  return matrix.size() == 0 ? 0 : matrix.size() / columns(matrix);
}

// A row vector times the matrix, of `width` columns, that starts at `start`.
template <typename T>
std::vector<T> times(std::span<const T> row, const std::vector<T>& matrices, int64_t start,
                     int64_t width) {
  std::vector<T> sums(width);
  for (const T weight : row) {
    for (T& sum : sums) sum += weight * matrices[start++];
  }
  return sums;
}

template <typename T>
void matmul_in(Tensor& result, const Tensor& a, const Tensor& b) {
  const std::vector<T> left = widen<T>(a);
  const std::vector<T> right = widen<T>(b);
  const int64_t k = rows(b);
  const int64_t n = columns(b);
  for (int64_t row = 0; row < all_rows(result); ++row) {
    const int64_t batch = row / rows(a);
    set_row(result, row, times(std::span(left).subspan(row * k, k), right, batch * k * n, n));
  }
}

template <typename T>
void convolve_in(Tensor& result, const Tensor& x, const Tensor& w, Index slidings) {
  const std::vector<T> inputs = widen<T>(x);
  const std::vector<T> weights = widen<T>(w);
  const Shape terms(w.shape.begin() + 2, w.shape.end());  // the channel, then the taps
  const int64_t filters = w.shape[1];
  Shape windows = result.shape;
  windows[2] = 1;  // a group's filters all see the same inputs

  std::vector<T> sums(result.size());
  std::vector<int64_t> source(x.shape.size());
  for_each_index(windows, [&](Index i, int64_t) {
    std::vector<T> window;
    for_each_index(terms, [&](Index j, int64_t) {
      std::ranges::copy(std::array{i[0], i[1], j[0]}, source.begin());
      bool is_inside = true;
      for (size_t d = graph::kFirstSpatialAxis; d < source.size(); ++d) {
        const Index sliding = slidings.subspan(3 * (d - graph::kFirstSpatialAxis));
        source[d] = (i[d] * sliding[0]) + (j[d - 2] * sliding[1]) - sliding[2];
        is_inside = is_inside && source[d] >= 0 && source[d] < x.shape[d];
      }
      window.push_back(is_inside ? inputs[x.position(source)] : T{});
    });
    for (Shape place(i.begin(), i.end()); place[2] < filters; ++place[2]) {
      const auto filter = weights.begin() + (((i[1] * filters) + place[2]) * std::ssize(window));
      sums[result.position(place)] = std::inner_product(window.begin(), window.end(), filter, T{});
    }
  });
  set_row(result, 0, sums);
}

// What one query sees. Rows and elements are counted through all batch axes.
struct QueryView {
  int64_t first_key = 0;
  int64_t keys = 0;
  int64_t position = 0;
  int64_t first_mask = 0;
};

QueryView plain_view(Operands operands, int64_t row) {
  const int64_t queries = rows(*operands[0]);
  const int64_t keys = rows(*operands[1]);
  return {row / queries * keys, keys, row % queries, row * keys};
}

QueryView ragged_view(Operands operands, int64_t row) {
  const Tensor& bounds = *operands.back();
  const int64_t total = rows(*operands[0]);
  const int64_t longest = columns(*operands[graph::kBias]);
  const int64_t heads = all_rows(*operands[0]) / total;
  for (int64_t sequence = 0; sequence + 1 < bounds.size(); ++sequence) {
    const int64_t first = std::clamp<int64_t>(bounds[sequence].integer(), 0, total);
    const int64_t end = std::clamp<int64_t>(bounds[sequence + 1].integer(), first, total);
    const int64_t length = std::min(end - first, longest);
    const int64_t position = (row % total) - first;
    if (position < 0 || position >= length) continue;
    const int64_t matrix = (sequence * heads) + (row / total);
    return {row - position, length, position, ((matrix * longest) + position) * longest};
  }
  return {};
}

// No weights at all make the query's result zero.
void softmax(std::vector<double>& scores, bool nan_if_masked) {
  const auto is_masked = [](double score) { return score == -kInfinity; };
  if (scores.empty() || (!nan_if_masked && std::ranges::all_of(scores, is_masked))) {
    scores.clear();
    return;
  }
  const double largest = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - largest);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
}

}  // namespace

void reduce_axes(Tensor& result, const Tensor& x, std::span<const int64_t> axes, Op reduction) {
  const DType wide = is_float(x.dtype) ? DType::F64 : x.dtype;
  std::vector<Scalar> totals(result.size(), identity(reduction, wide));
  std::vector<int64_t> kept;
  for_each_index(x.shape, [&](Index index, int64_t position) {
    kept.clear();
    for (int64_t axis = 0; axis < std::ssize(index); ++axis) {
      if (!std::ranges::binary_search(axes, axis)) kept.push_back(index[axis]);
    }
    Scalar& total = totals[result.position(kept)];
    total = apply(step_of(reduction), wide, std::array{total, cast(x[position], wide)});
  });
  for (int64_t i = 0; i < result.size(); ++i) result.set(i, cast(totals[i], result.dtype));
}

void scan(Tensor& result, const Tensor& x, int64_t axis, Op reduction) {
  const DType wide = is_float(x.dtype) ? DType::F64 : x.dtype;
  std::vector<Scalar> totals;
  for_each_index(x.shape, [&](Index index, int64_t position) {
    std::vector<int64_t> previous(index.begin(), index.end());
    const Scalar before =
        previous[axis]-- == 0 ? identity(reduction, wide) : totals[x.position(previous)];
    totals.push_back(apply(step_of(reduction), wide, {{before, cast(x[position], wide)}}));
    result.set(position, cast(totals.back(), result.dtype));
  });
}

void convolve(Tensor& result, const Tensor& x, const Tensor& w, Index slidings) {
  if (is_float(result.dtype)) {
    convolve_in<double>(result, x, w, slidings);
  } else {
    convolve_in<uint64_t>(result, x, w, slidings);
  }
}

void winograd(Tensor& result, const Tensor& x, const Tensor& g) {
  constexpr int64_t kTaps = graph::Winograd::kTaps;
  const std::vector<double> inputs = widen<double>(x);
  const std::vector<double> filters = widen<double>(g);
  const Shape pixels(result.shape.begin(), result.shape.end() - 1);
  for_each_index(pixels, [&](Index pixel, int64_t row) {
    std::vector<double> window;
    for (int64_t i = 0; i < kTaps; ++i) {
      const auto line = inputs.begin() + x.position(Shape{pixel[0], pixel[1] + i, pixel[2], 0});
      window.insert(window.end(), line, line + (kTaps * columns(x)));
    }
    set_row(result, row, times<double>(window, filters, 0, columns(result)));
  });
}

void matmul(Tensor& result, const Tensor& a, const Tensor& b) {
  if (is_float(result.dtype)) {
    matmul_in<double>(result, a, b);
  } else {
    matmul_in<uint64_t>(result, a, b);
  }
}

void attention(Tensor& result, Operands operands, const graph::Attributes& attributes) {
  const std::vector<double> q = widen<double>(*operands[0]);
  const std::vector<double> k = widen<double>(*operands[1]);
  const std::vector<double> v = widen<double>(*operands[2]);
  const double scale = (*operands[3])[0].real();
  const size_t masks = operands.size() - graph::kBias - (attributes.ragged ? 1 : 0);
  const Tensor* bias = masks > 0 ? operands[graph::kBias] : nullptr;
  const Tensor* gate = masks > 1 ? operands[graph::kBias + 1] : nullptr;
  const int64_t depth = columns(*operands[1]);
  const int64_t width = columns(result);

  for (int64_t row = 0; row < all_rows(result); ++row) {
    const auto [first_key, keys, position, first_mask] =
        attributes.ragged ? ragged_view(operands, row) : plain_view(operands, row);
    const auto query = std::span(q).subspan(row * depth, depth);
    std::vector<double> scores(attributes.causal ? std::min(keys, position + 1) : keys);
    for (int64_t j = 0; j < std::ssize(scores); ++j) {
      const auto key = k.begin() + ((first_key + j) * depth);
      scores[j] = std::inner_product(query.begin(), query.end(), key, 0.0) * scale;
      if (gate != nullptr && (*gate)[first_mask + j].real() == 0) scores[j] = 0;
      if (bias != nullptr) scores[j] += (*bias)[first_mask + j].real();
    }
    softmax(scores, attributes.nan_if_masked);
    set_row(result, row, times<double>(scores, v, first_key * width, width));
  }
}

void attention_gradient(Tensor& result, Operands operands, bool causal) {
  const std::vector<double> q = widen<double>(*operands[0]);
  const std::vector<double> k = widen<double>(*operands[1]);
  const std::vector<double> v = widen<double>(*operands[2]);
  const std::vector<double> gradient = widen<double>(*operands.back());
  const double scale = (*operands[3])[0].real();
  const Tensor* bias = operands.size() > graph::kBias + 1 ? operands[graph::kBias] : nullptr;
  const int64_t depth = columns(result);
  const int64_t queries = rows(*operands[0]);
  const auto dot = [&](const auto& a, int64_t i, const auto& b, int64_t j) {
    return std::inner_product(a.begin() + (i * depth), a.begin() + ((i + 1) * depth),
                              b.begin() + (j * depth), 0.0);
  };
  std::vector<double> sums(result.size());
  const auto add = [&](int64_t row, double factor, const std::vector<double>& x, int64_t i) {
    for (int64_t f = 0; f < depth; ++f) sums[(row * depth) + f] += factor * x[(i * depth) + f];
  };

  for (int64_t row = 0; row < all_rows(*operands[0]); ++row) {
    const int64_t keys = rows(*operands[1]);
    const int64_t first_key = row / queries * keys;
    const int64_t first_result = row / queries * rows(result);
    std::vector<double> weights(causal ? std::min(keys, (row % queries) + 1) : keys);
    for (int64_t j = 0; j < std::ssize(weights); ++j) {
      weights[j] = dot(q, row, k, first_key + j) * scale;
      if (bias != nullptr) weights[j] += (*bias)[(row * keys) + j].real();
    }
    softmax(weights, false);
    double expected = 0;
    for (int64_t j = 0; j < std::ssize(weights); ++j)
      expected += weights[j] * dot(gradient, row, v, first_key + j);
    for (int64_t j = 0; j < std::ssize(weights); ++j) {
      const double slope = weights[j] * (dot(gradient, row, v, first_key + j) - expected) * scale;
      add(first_result + (row % queries), slope, k, first_key + j);
      add(first_result + queries + j, slope, q, row);
      add(first_result + queries + keys + j, weights[j], gradient, row);
    }
  }
  for (int64_t i = 0; i < result.size(); ++i)
    result.set(i, Scalar::from_real(result.dtype, sums[i]));
}

}  // namespace fw::interp
