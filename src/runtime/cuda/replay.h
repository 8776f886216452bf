// A queue of kernels as a CUDA graph, which takes one call to launch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/streams.h"

namespace fw::runtime::cuda {

// A kernel with all that the driver needs to launch it.
struct KernelCall {
  Object function = nullptr;
  unsigned blocks = 0;
  unsigned shared_bytes = 0;
  std::vector<uint64_t> parameter;  // see base/cuda.h

  void launch(Object stream);
};

// It needs a current context, and one thread at a time.
class Replay {
 public:
  Replay(std::vector<KernelCall> calls, const Dependencies& dependencies);

  // The calls may differ from the last ones in their parameters. An allocator often gives the same
  // addresses again, so few of them do.
  void launch(std::span<KernelCall> calls, Object stream);

 private:
  std::vector<KernelCall> calls_;
  Owned graph_;
  std::vector<Object> nodes_;
  Owned instance_;
};

}  // namespace fw::runtime::cuda
