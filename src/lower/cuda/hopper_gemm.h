// GEMM on sm_90a: a persistent, warp-specialized kernel.
#pragma once

#include "lower/cuda/tile.h"

namespace fw::lower::cuda {

// Adds the launches for the sizes that suit it, and returns the condition for those.
sym::Condition schedule_hopper_gemm(Job& job, const Factor& left, const Factor& right);

}  // namespace fw::lower::cuda
