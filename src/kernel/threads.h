// What the threads of a GPU's block do together. There, a kernel's function is the work of one
// thread. All threads of a warp must reach an exchange or a fragment's instruction, and all of the
// block a barrier. A vector in scratch memory must be aligned to its size, or to 16 bytes.
#pragma once

#include "base/cuda.h"
#include "kernel/builder.h"

namespace fw::kernel {

// Waits for the kernels that this one depends on, and lets the next one start. All threads must
// reach it, and none may touch a buffer before.
void begin(Builder& kb, int threads);
// No barrier may follow.
void exit_thread(Builder& kb);
// A fresh symbol for this thread's number in its block.
Expr thread_number(Builder& kb, int threads = cuda::kBlockThreads);
// Likewise for its warp's, which the back end then knows to be the same throughout the warp.
Expr warp_number(Builder& kb, int threads);
void barrier(Builder& kb);
void warp_barrier(Builder& kb);
// The x of the thread in this warp whose number differs in the bit `distance`.
Value exchange(Value x, int distance);

// Copies to scratch memory that run in the background, in groups.
inline constexpr int kCopyBytes = 16;
// Reads the first `bytes`, and fills the rest with zeros. Both places are aligned to kCopyBytes.
void start_copy(Builder& kb, const Pointer& to, const Pointer& from, Expr bytes);
void end_copy_group(Builder& kb);
// Waits for this thread's groups, but for the latest `pending`.
void await_copies(Builder& kb, int pending);

// Tensor cores. A *fragment* is one thread's share of an 8 x 8 matrix: thread t of a warp has
// columns t % 4 * 2 and the next, of row t / 4. Two 16-bit elements make a u32.
//
// Loads four such matrices, or their transposes, from scratch memory. Thread t names row t % 8 of
// matrix t / 8.
Value load_fragments(Builder& kb, const Pointer& row, bool transposed);
// sums + left @ right^T, for 16 x 16 by 8 x 16 in F16 or BF16. The fragments of `left` go down the
// rows first. `sums` has the two floats of the upper matrix, and then of the lower.
Value multiply_fragments(Value left, Value right, Value sums, DType dtype);

}  // namespace fw::kernel
