// Machine code for kernel functions, remembered for the life of the process.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernel/ir.h"
#include "program/program.h"
#include "target/target.h"

namespace fw::compiler {

struct GeneratedCode {
  std::vector<std::shared_ptr<const program::Code>> code;  // for each function
  int64_t cache_hits = 0;
};

// Generates what is not yet known, on several threads.
GeneratedCode code_for(std::span<const kernel::Function* const> functions,
                       const target::InstructionSet& instructions);

}  // namespace fw::compiler
