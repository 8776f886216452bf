// One element of a tensor, of any dtype but Opaque.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace fw::graph {

class Scalar {
 public:
  // Keeps as many of the low bits as the dtype has, so integers wrap. A bool has one.
  static Scalar from_bits(DType dtype, uint64_t bits);
  // For a float dtype. Rounds to nearest even, and to fewer bits by way of float32.
  static Scalar from_real(DType dtype, double value);
  // Reads what to_string writes. Throws InvalidInput.
  static Scalar parse(DType dtype, std::string_view text);

  static Scalar load(DType dtype, std::span<const std::byte> array, size_t index);
  void store(std::span<std::byte> array, size_t index) const;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] uint64_t bits() const { return bits_; }
  [[nodiscard]] double real() const;      // of a float
  [[nodiscard]] int64_t integer() const;  // of an integer or a bool; u64 wraps

  // By bits: a NaN equals itself, and 0.0 differs from -0.0.
  bool operator==(const Scalar&) const = default;

 private:
  Scalar(DType dtype, uint64_t bits) : dtype_(dtype), bits_(bits) {}

  DType dtype_;
  uint64_t bits_;
};

// "true", "-3", "0.1", "-0", "inf" or "nan". Any NaN but the usual one shows its bits:
// "0xffc00001".
std::string to_string(Scalar scalar);

}  // namespace fw::graph
