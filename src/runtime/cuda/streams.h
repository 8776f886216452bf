// Which stream each kernel of a queue goes to, and the events that keep them in order.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/dispatch.h"

namespace fw::runtime::cuda {

// For each kernel, the earlier ones that must finish before it starts.
using Dependencies = std::vector<std::vector<size_t>>;

// The kernels are the jobs of these consecutive launches. Launches that had no work lie between
// them, and hand their own dependencies on. What follows from other dependencies is left out.
Dependencies dependencies_of(std::span<const Round> rounds, const program::Program& program);

struct Placement {
  size_t stream = 0;          // 0 is the caller's
  std::vector<size_t> waits;  // for the events of these kernels, before it starts
  bool signals = false;       // an event follows it
};

// A kernel follows its dependencies on their stream if it can, and else takes one that is idle.
// The last kernel of each other stream signals, for the caller's stream to wait for.
std::vector<Placement> place_on_streams(const Dependencies& dependencies, size_t streams);

}  // namespace fw::runtime::cuda
