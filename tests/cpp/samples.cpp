#include "samples.h"

#include <cmath>
#include <limits>
#include <random>
#include <utility>

namespace fw::test {
namespace {

using graph::Scalar;
using interp::Tensor;

std::vector<Scalar> special_floats(DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Scalar> values{
      Scalar::from_real(dtype, std::nan("")), Scalar::from_bits(dtype, 1),
      Scalar::from_bits(dtype, Scalar::from_real(dtype, kInfinity).bits() - 1)};
  for (const double magnitude :
       {0.0,     1e-40,      1e-20,  6e-6,  0.1,     0.49999997, 0.5,          0.999,      1.0,
        1.00391, 1.0005,     1.5,    2.0,   2.5,     3.0,        9.7,          31.0,       88.5,
        103.0,   200.7,      709.5,  745.0, 65504.0, 65520.0,    0x1p23 - 0.5, 0x1p23 + 1, 0x1p31,
        3e9,     0x1p52 + 1, 0x1p63, 1e19,  1e30,    1e300,      kInfinity}) {
    values.push_back(Scalar::from_real(dtype, magnitude));
    values.push_back(Scalar::from_real(dtype, -magnitude));
  }
  return values;
}

std::vector<Scalar> special_integers(DType dtype) {
  const uint64_t width = size_of(dtype) * 8;
  const uint64_t top = uint64_t{1} << (width - 1);
  // The last rounds to float32 differently by way of double.
  std::vector<Scalar> values;
  for (const uint64_t bits :
       std::vector<uint64_t>{0, 1, 2, 3, 7, 100, 257, 2049, 65520, width - 1, width, top - 1, top,
                             (1 << 24) + 1, top / 2 + (top >> 25) + 1}) {
    values.push_back(Scalar::from_bits(dtype, bits));
    values.push_back(Scalar::from_bits(dtype, -bits));
  }
  return values;
}

}  // namespace

std::vector<Scalar> special_values(DType dtype) {
  if (dtype == DType::Bool) return {Scalar::from_bits(dtype, 0), Scalar::from_bits(dtype, 1)};
  if (!is_float8(dtype)) return is_float(dtype) ? special_floats(dtype) : special_integers(dtype);
  std::vector<Scalar> codes(256, Scalar::from_bits(dtype, 0));
  for (size_t code = 0; code < codes.size(); ++code) codes[code] = Scalar::from_bits(dtype, code);
  return codes;
}

Tensor random_tensor(DType dtype, interp::Shape shape, double low, double high, uint64_t seed) {
  std::mt19937_64 random(seed);
  Tensor tensor = Tensor::zeros(dtype, std::move(shape));
  const int64_t size = tensor.size();
  for (int64_t i = 0; i < size; ++i) {
    const double unit = std::ldexp(static_cast<double>(random() >> 11), -53);
    const auto integer = static_cast<int64_t>(std::floor(low + (unit * (high - low + 1))));
    tensor.set(i, is_float(dtype) || is_float8(dtype)
                      ? Scalar::from_real(dtype, low + (unit * (high - low)))
                      : Scalar::from_bits(dtype, integer));
  }
  return tensor;
}

Tensor special_tensor(DType dtype, interp::Shape shape, int64_t period) {
  const std::vector<Scalar> values = special_values(dtype);
  Tensor tensor = Tensor::zeros(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, values[i / period % values.size()]);
  return tensor;
}

interp::HostResults echo(int64_t /*callee*/, interp::Operands operands,
                         std::span<const int64_t> sizes) {
  interp::HostResults results{.binds = {sizes.begin(), sizes.end()}};
  for (const Tensor* operand : operands) results.tensors.push_back(*operand);
  return results;
}

}  // namespace fw::test
