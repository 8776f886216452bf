// What comes before a kernel's own source: the types and functions that it calls.
#pragma once

#include <string>

#include "kernel/ir.h"

namespace fw::backend::cuda {

std::string preamble_of(const kernel::Function& function);

// The function that the preamble has for a Wgmma instruction of this kernel.
std::string wgmma_name(const kernel::Function& function, const kernel::Instruction& wgmma);

}  // namespace fw::backend::cuda
