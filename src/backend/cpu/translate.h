// Kernel IR to LLVM IR, one instruction at a time.
#pragma once

#include <string_view>

#include "kernel/ir.h"

namespace llvm {
class Module;
}

namespace fw::backend {

inline constexpr std::string_view kEntryName = "kernel";

// Adds an fw_kernel, named kEntryName, to the module.
void translate(const kernel::Function& function, llvm::Module& module);

}  // namespace fw::backend
