// What the compiler's paged attention and the runtime's decoder agree on.
#pragma once

#include <cstdint>

namespace fw {

// The positions of a sequence whose keys and values share a page of a KV cache.
inline constexpr int64_t kPageLength = 64;

}  // namespace fw
