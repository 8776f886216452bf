// The 8-bit floats to and from float32, in plain vector arithmetic. graph/float8.h says what they
// mean.
#pragma once

#include "kernel/value.h"

namespace fw::lower {

kernel::Value widen_float8(kernel::Value x);
kernel::Value narrow_float8(kernel::Value x, DType to);

// Where the CPU can look up bytes, this many signed 8-bit floats widen at once: on Zen 4, 1.6 times
// as fast. Returns quarter number `part` of them.
inline constexpr int kLookupLanes = 64;
kernel::Value look_up_float8(kernel::Value x, int part);

// An E4M3's value divided by this number takes one instruction less to decode.
inline constexpr int kE4m3Shrinkage = 256;
kernel::Value shrunk_e4m3(kernel::Value x);

}  // namespace fw::lower
