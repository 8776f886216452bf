// Where CUDA kernels and the runtime meet. Each task of a kernel is one block of threads, and its
// scratch memory is the block's shared memory.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace fw::cuda {

inline constexpr std::string_view kTargetPrefix = "cuda";
inline constexpr const char* kEntryName = "kernel";

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 4 * kWarpThreads;  // unless a kernel asks for others

// Every buffer starts at a multiple of this, but for the inputs that a program writes to.
inline constexpr int kAlignment = 16;

// The first check to fail leaves this. Later kernels still run, but never leave their buffers.
struct FaultRecord {
  int64_t code = 0;  // 1 + the check's number, or 0
  int64_t value = 0;
};

// A kernel's one parameter: its tensor maps as the driver encodes them, then this, then the address
// of each buffer, then the sizes that it reads.
struct Header {
  FaultRecord* fault = nullptr;
  int64_t first_check = 0;  // is added to the numbers of its checks
  int64_t is_wary = 0;      // it does nothing if a check has already failed
};

// A strided view of a buffer, of which the Tensor Memory Accelerator (TMA) copies *boxes*. The
// first axis is consecutive. `Size` is an integer, or the compiler's formula for one.
inline constexpr int kMapRank = 4;
template <typename Size>
struct TensorMap {
  Size buffer;  // among the kernel's
  Size start;   // in bytes
  Size element_bytes;
  std::array<Size, kMapRank> extents;
  std::array<Size, kMapRank - 1> strides;  // in bytes
  Size box_bytes;                          // along the first axis, and the span of the swizzle
  Size box_rows;
};

// A kernel's last sizes are for the runtime: its tensor maps, and then this.
template <typename Size>
struct Trailer {
  Size tensor_maps;
  Size threads;
  Size starts_early;  // 1 if it waits for earlier kernels itself: programmatic dependent launch
};

}  // namespace fw::cuda
