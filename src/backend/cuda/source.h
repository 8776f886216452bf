// Kernel IR to CUDA C++.
#pragma once

#include <string>

#include "kernel/ir.h"

namespace fw::backend::cuda {

// It compiles after prelude.cuh.
std::string source_of(const kernel::Function& function);

}  // namespace fw::backend::cuda
