// Whether tensors share memory. A program takes its inputs for separate, which matters if it writes
// to one.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "runtime/host.h"

namespace fw::runtime {

// Positions in a list of tensors.
struct Overlap {
  size_t written = 0;
  size_t other = 0;
};

// It misses none. It tells apart the blocks of one tensor, even those that interleave as columns
// do, but may take stranger views that share no byte for an overlap.
std::optional<Overlap> find_overlap(std::span<const Tensor> tensors,
                                    const std::vector<bool>& is_written);

}  // namespace fw::runtime
