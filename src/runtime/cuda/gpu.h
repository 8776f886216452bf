// Runs a program's kernels on an NVIDIA GPU, in the order of the host's stream.
//
// The first time that a queue of kernels comes with some sizes, they are launched one by one, and
// independent ones go to side streams. From the second time on, they replay as a CUDA graph.
#pragma once

#include "runtime/device.h"

namespace fw::runtime::cuda {

// For the GPU of that number, in its primary context: the one that PyTorch uses.
DeviceLoader on_gpu(int ordinal);

}  // namespace fw::runtime::cuda
