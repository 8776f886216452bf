// A fusion plan to CUDA kernels: how each group's axes become blocks, threads and vectors.
//
// Nothing is added atomically, and the cuts depend only on sizes and the target. So every run gives
// the same bits.
#pragma once

#include "lower/schedule.h"
#include "target/target.h"

namespace fw::lower::cuda {

// Convolutions, scans, sorts and repeats have no kernels, and throw Unsupported.
Schedule schedule(const graph::Graph& graph, const fusion::Plan& plan,
                  const target::Target& target);

}  // namespace fw::lower::cuda
