// Kernel IR to machine code.
#pragma once

#include "kernel/ir.h"
#include "program/program.h"
#include "target/target.h"

namespace fw::backend {

// Works for any target, whatever the host is. Safe to call from several threads.
program::Code generate_code(const kernel::Function& function,
                            const target::InstructionSet& instructions);

}  // namespace fw::backend
