// The fast Walsh-Hadamard transform, in registers.
#pragma once

#include "kernel/builder.h"

namespace fw::lower {

// Each block of lanes times Sylvester's matrix. Neighbours are combined first, and then lanes that
// lie twice as far apart each time.
kernel::Value walsh_hadamard(kernel::Builder& kb, kernel::Value x, int block);

}  // namespace fw::lower
