// Where CUDA kernels and the runtime meet. Each task of a kernel is one block of threads, and its
// scratch memory is the block's shared memory.
#pragma once

#include <cstdint>
#include <string_view>

namespace fw::cuda {

inline constexpr std::string_view kTargetPrefix = "cuda";
inline constexpr const char* kEntryName = "kernel";

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 4 * kWarpThreads;

// The first check to fail leaves this. Later kernels still run, but never leave their buffers.
struct FaultRecord {
  int64_t code = 0;  // 1 + the check's number, or 0
  int64_t value = 0;
};

// A kernel's one parameter: this, then the address of each buffer, then each size.
struct Header {
  FaultRecord* fault = nullptr;
  int64_t first_check = 0;  // is added to the numbers of its checks
  int64_t is_wary = 0;      // it does nothing if a check has already failed
};

}  // namespace fw::cuda
