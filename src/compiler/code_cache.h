// Machine code for kernel functions, of which the process remembers those that it used last.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernel/ir.h"
#include "program/program.h"
#include "target/target.h"

namespace fw::compiler {

// A kernel's IR, which is the key, is far larger than its code.
inline constexpr size_t kMostRememberedKernels = 1024;

struct GeneratedCode {
  std::vector<std::shared_ptr<const program::Code>> code;  // for each function
  int64_t cache_hits = 0;
};

// Generates what is not yet known, on several threads.
GeneratedCode code_for(std::span<const kernel::Function* const> functions,
                       const target::Target& target);

}  // namespace fw::compiler
