// Kernel IR to a cubin, through NVRTC, which is opened at run time.
#pragma once

#include "kernel/ir.h"
#include "program/program.h"
#include "target/target.h"

namespace fw::backend::cuda {

// Needs no GPU. Safe to call from several threads.
program::Code generate_code(const kernel::Function& function, const target::Gpu& gpu);

}  // namespace fw::backend::cuda
