// One input of a call of a saved program.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "base/dtype.h"

namespace fw::saved {

// Row-major.
struct Argument {
  void* data = nullptr;
  DType dtype = DType::F32;
  std::span<const int64_t> shape;
};

// A copy of one, for a call that comes later.
class OwnedArgument {
 public:
  explicit OwnedArgument(const Argument& from)
      : dtype_(from.dtype), shape_(from.shape.begin(), from.shape.end()) {
    int64_t bytes = size_of(dtype_);
    for (const int64_t size : shape_) bytes = checked_mul(bytes, size);
    const auto* first = static_cast<const std::byte*>(from.data);
    data_.assign(first, first + bytes);
  }

  Argument argument() { return {data_.data(), dtype_, shape_}; }

 private:
  DType dtype_;
  std::vector<int64_t> shape_;
  std::vector<std::byte> data_;
};

}  // namespace fw::saved
