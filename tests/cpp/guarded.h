// A strided tensor between two forbidden pages: a kernel that reads or writes past its end crashes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "interp/tensor.h"
#include "runtime/executable.h"

namespace fw::test {

// Which end of the tensor touches its forbidden page.
enum class Flush : std::uint8_t { Start, End };

class GuardedTensor {
 public:
  // Strides may not be negative. Every byte starts as 0xff, which makes a float NaN.
  GuardedTensor(DType dtype, std::span<const int64_t> shape, std::span<const int64_t> strides,
                Flush flush, int64_t alignment = 1);
  GuardedTensor(const GuardedTensor&) = delete;
  GuardedTensor& operator=(const GuardedTensor&) = delete;
  ~GuardedTensor();

  [[nodiscard]] runtime::Tensor view() const { return {{first_}, {dtype_, shape_, strides_}}; }
  [[nodiscard]] interp::Tensor read() const;
  void write(const interp::Tensor& values);

  // Whether the bytes around and between the elements are as they started.
  [[nodiscard]] bool gaps_are_untouched() const;

 private:
  [[nodiscard]] std::byte* address(interp::Index index) const;

  DType dtype_;
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
  std::span<std::byte> allowed_;
  std::byte* first_;
};

}  // namespace fw::test
