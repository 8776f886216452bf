// The instructions of sm_90a that run in the background: copies by the Tensor Memory Accelerator
// (TMA), products by a warpgroup (wgmma), and the mbarriers through which threads wait for them.
#pragma once

#include <array>
#include <span>

#include "kernel/threads.h"

namespace fw::kernel {

inline constexpr int kWarpgroupThreads = 4 * cuda::kWarpThreads;

// For all threads of a warpgroup. More than they started with must have been given up by another.
void keep_registers(Builder& kb, int count);
// What this thread has stored in scratch memory becomes visible to background instructions.
void async_fence(Builder& kb);

// An mbarrier is a u64 in scratch memory. A *phase* of it ends when all its arrivals have come, and
// all the bytes that they expect.
void mbarrier_init(Builder& kb, const Pointer& mbarrier, int arrivals);
void mbarrier_arrive(Builder& kb, const Pointer& mbarrier);
void mbarrier_arrive_expecting(Builder& kb, const Pointer& mbarrier, int bytes);
// Until the phase of that parity has ended. The one before the first is odd.
void mbarrier_wait(Builder& kb, const Pointer& mbarrier, Value parity);

// A box of one of the kernel's tensor maps: see base/cuda.h. What lies outside the map is loaded
// as zeros, and is not stored.
//
// In scratch memory a box is *swizzled*, so that its rows start in different banks: the number of
// each 16-byte piece of a row is XORed with the number of the 128 bytes that it lies in. Rows have
// 32, 64 or 128 bytes, and the box starts at a multiple of eight rows' bytes.
struct Box {
  int map = 0;
  std::array<Expr, cuda::kMapRank> corner;
};
inline constexpr int kWidestBox = 128;  // in bytes
// The byte of such a box that holds this byte of this row.
Expr swizzled(Builder& kb, int row_bytes, Expr row, Expr byte);

// One thread issues each of these.
void tma_prepare(Builder& kb, int map);           // fetches the map itself
void tma_prefetch(Builder& kb, const Box& from);  // to the L2 cache
void tma_load(Builder& kb, const Pointer& to, const Box& from, const Pointer& mbarrier);
void tma_store(Builder& kb, const Box& to, const Pointer& from);
// Until this thread's stores have read their scratch memory.
void tma_wait(Builder& kb);

// A factor of wgmma, with 32 bytes of the depth, in swizzled boxes.
struct Swizzled {
  Pointer start;
  int row_bytes = 0;
  bool runs_along_depth = true;  // only 16-bit factors may run along their lines
  int box_bytes = 0;             // from one box to the next, along the lines
};
inline constexpr int kWgmmaRows = 64;
inline constexpr int kWgmmaDepthBytes = 32;

// sums = left @ right^T, plus the sums if `adds` holds, for 64 rows and as many columns as twice
// the lanes of `sums`. Warp w has the rows from 16w on. Each four lanes are laid out as the sums of
// `multiply_fragments`, for the next eight columns.
void wgmma(Variable sums, const Swizzled& left, const Swizzled& right, std::array<DType, 2> dtypes,
           Value adds);
// Comes between any other use of the sums and a wgmma.
void wgmma_fence(Builder& kb, std::span<const Variable> sums);
void end_wgmma_group(Builder& kb);
// Waits for this warp's groups, but for the latest `pending`. Only `complete` may then be read.
void await_wgmma(Builder& kb, int pending, std::span<const Variable> complete = {});

}  // namespace fw::kernel
