#include "kernel/threads.h"

namespace fw::kernel {

void begin(Builder& kb, int threads) { kb.emit(Op::Begin, {}, {}, threads); }

void exit_thread(Builder& kb) { kb.emit(Op::Exit, {}, {}); }

Expr thread_number(Builder& kb, int threads) {
  return kb.bind(kb.emit(Op::Thread, {DType::I64}, {}), threads);
}

Expr warp_number(Builder& kb, int threads) {
  return kb.bind(kb.emit(Op::Warp, {DType::I64}, {}), threads / cuda::kWarpThreads);
}

void barrier(Builder& kb) { kb.emit(Op::Barrier, {}, {}); }

void warp_barrier(Builder& kb) { kb.emit(Op::WarpBarrier, {}, {}); }

Value exchange(Value x, int distance) {
  return x.builder->emit(Op::Exchange, x.type, {x}, distance);
}

void start_copy(Builder& kb, const Pointer& to, const Pointer& from, Expr bytes) {
  kb.emit(Op::CopyStart, {}, {kb.address(to), kb.address(from), kb.index(bytes)});
}

void end_copy_group(Builder& kb) { kb.emit(Op::CopyCommit, {}, {}); }

void await_copies(Builder& kb, int pending) { kb.emit(Op::CopyWait, {}, {}, pending); }

Value load_fragments(Builder& kb, const Pointer& row, bool transposed) {
  return kb.emit(Op::FragmentLoad, {DType::U32, 4}, {kb.address(row)}, transposed ? 1 : 0);
}

Value multiply_fragments(Value left, Value right, Value sums, DType dtype) {
  return sums.builder->emit(Op::FragmentDot, sums.type, {left, right, sums},
                            static_cast<int64_t>(dtype));
}

}  // namespace fw::kernel
