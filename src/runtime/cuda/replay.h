// A queue of kernels as a CUDA graph, which takes one call to launch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cuda/call.h"
#include "runtime/cuda/streams.h"

namespace fw::runtime::cuda {

// It needs a current context, and one thread at a time.
class Replay {
 public:
  Replay(std::span<KernelCall> calls, const Dependencies& dependencies);

  // The calls may differ from the last ones in their addresses. An allocator often gives the same
  // ones again, so few of them do.
  void launch(std::span<KernelCall> calls, Object stream);

 private:
  std::vector<std::vector<uint64_t>> addresses_;  // that each node has
  Owned graph_;
  std::vector<Object> nodes_;
  Owned instance_;
};

}  // namespace fw::runtime::cuda
