// A fusion plan to CUDA kernels: how each group's axes become blocks, threads and vectors.
//
// Nothing is added atomically, and the cuts depend only on sizes and the target. So every run gives
// the same bits.
#pragma once

#include "lower/schedule.h"
#include "target/target.h"

namespace fw::lower::cuda {

// Whether a GPU can run this primitive. The importer leaves an op that needs any other to PyTorch.
bool has_kernel(graph::Op op);

inline constexpr const char* kNoKernel = "there is no CUDA kernel for it";

// Throws Unsupported for a primitive that has no kernel.
Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan,
                  const target::Target& target);

}  // namespace fw::lower::cuda
