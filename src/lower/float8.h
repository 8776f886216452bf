// The 8-bit floats to and from float32, in plain vector arithmetic. graph/float8.h says what they
// mean.
#pragma once

#include "kernel/value.h"

namespace fw::lower {

kernel::Value widen_float8(kernel::Value x);
kernel::Value narrow_float8(kernel::Value x, DType to);

}  // namespace fw::lower
