// Checks that a Program is well formed, so that the runtime can index its tables unchecked.
#pragma once

#include "program/program.h"

namespace fw::program {

// Every id is in range and names the right kind of thing, and formulas and `after` edges point
// backward. The machine code is taken on trust. Throws InvalidInput.
void validate(const Program& program);

}  // namespace fw::program
