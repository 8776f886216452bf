// One input of a call of a saved program.
#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace fw::saved {

// Row-major.
struct Argument {
  void* data = nullptr;
  DType dtype = DType::F32;
  std::span<const int64_t> shape;
};

}  // namespace fw::saved
