// A check, cheap enough for every call, of whether a frozen weight has changed.
#pragma once

#include <cstdint>

#include "runtime/host.h"

namespace fw::frozen {

// A hash of the weight's address and of four elements along its diagonal. It notices an update of
// the whole weight, as an optimizer makes, but may miss a write to a part.
uint64_t fingerprint(const runtime::Tensor& weight);

}  // namespace fw::frozen
