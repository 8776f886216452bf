// When each thread worked on each kernel, for a profile.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace fw::runtime {

struct Span {
  uint32_t label = 0;  // the kernel's
  std::chrono::steady_clock::time_point begin;
  std::chrono::steady_clock::time_point end;
};

// By thread.
using Trace = std::vector<std::vector<Span>>;

}  // namespace fw::runtime
