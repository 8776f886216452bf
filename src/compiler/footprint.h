// The most memory that a call holds at once: its arenas, its outputs and what passes through calls.
// Inputs, constants and each thread's scratch are left out, and an unbacked size counts as 0.
#pragma once

#include "compiler/report.h"
#include "program/program.h"

namespace fw::compiler {

int64_t peak_bytes(const program::Program& program, const Example& example);

}  // namespace fw::compiler
