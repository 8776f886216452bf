#include "kernel/hopper.h"

#include <bit>

namespace fw::kernel {
namespace {

Value address_of_map(Builder& kb, int map) { return kb.emit(Op::TensorMap, {}, {}, map); }

void on_box(Builder& kb, Op op, Values operands, const Box& box) {
  operands.push_back(address_of_map(kb, box.map));
  for (const Expr coordinate : box.corner)
    operands.push_back(convert(kb.index(coordinate), DType::I32));
  kb.emit(op, {}, operands);
}

Values slots_of(std::span<const Variable> variables) {
  Values slots;
  for (const Variable& variable : variables) slots.push_back(variable.slot);
  return slots;
}

// All of a matrix descriptor but the address: see "Matrix Descriptor Format" in the PTX manual.
Value descriptor_bits(Builder& kb, const Swizzled& factor) {
  const int64_t leading = factor.runs_along_depth ? 1 : factor.box_bytes / 16;
  const int64_t stride = 8 * factor.row_bytes / 16;
  const uint64_t swizzle = std::bit_width<unsigned>(kWidestBox / factor.row_bytes);
  return kb.bits(DType::U64, leading << 16 | stride << 32 | static_cast<int64_t>(swizzle << 62));
}

}  // namespace

void keep_registers(Builder& kb, int count) { kb.emit(Op::KeepRegisters, {}, {}, 0, {count}); }

void async_fence(Builder& kb) { kb.emit(Op::AsyncFence, {}, {}); }

void mbarrier_init(Builder& kb, const Pointer& mbarrier, int arrivals) {
  kb.emit(Op::MbarrierInit, {}, {kb.address(mbarrier), kb.bits(DType::I32, arrivals)});
}

void mbarrier_arrive(Builder& kb, const Pointer& mbarrier) {
  kb.emit(Op::MbarrierArrive, {}, {kb.address(mbarrier)});
}

void mbarrier_arrive_expecting(Builder& kb, const Pointer& mbarrier, int bytes) {
  kb.emit(Op::MbarrierExpect, {}, {kb.address(mbarrier), kb.bits(DType::I32, bytes)});
}

void mbarrier_wait(Builder& kb, const Pointer& mbarrier, Value parity) {
  kb.emit(Op::MbarrierWait, {}, {kb.address(mbarrier), convert(parity, DType::I32)});
}

Expr swizzled(Builder& kb, int row_bytes, Expr row, Expr byte) {
  const int pieces = row_bytes / kCopyBytes;
  const Value key = kb.index(row * row_bytes / kWidestBox % pieces);
  const Expr piece = kb.bind(kb.index(byte / kCopyBytes) ^ key, pieces);
  return row * row_bytes + piece * kCopyBytes + byte % kCopyBytes;
}

void tma_prepare(Builder& kb, int map) { kb.emit(Op::TmaPrepare, {}, {address_of_map(kb, map)}); }

void tma_prefetch(Builder& kb, const Box& from) { on_box(kb, Op::TmaPrefetch, {}, from); }

void tma_load(Builder& kb, const Pointer& to, const Box& from, const Pointer& mbarrier) {
  on_box(kb, Op::TmaLoad, {kb.address(to), kb.address(mbarrier)}, from);
}

void tma_store(Builder& kb, const Box& to, const Pointer& from) {
  on_box(kb, Op::TmaStore, {kb.address(from)}, to);
}

void tma_wait(Builder& kb) { kb.emit(Op::TmaWait, {}, {}); }

void wgmma(Variable sums, const Swizzled& left, const Swizzled& right, std::array<DType, 2> dtypes,
           Value adds) {
  Builder& kb = *sums.slot.builder;
  kb.emit(Op::Wgmma, {},
          {sums.slot, kb.address(left.start), descriptor_bits(kb, left), kb.address(right.start),
           descriptor_bits(kb, right), adds},
          0,
          {static_cast<int>(dtypes[0]), static_cast<int>(dtypes[1]), left.runs_along_depth ? 0 : 1,
           right.runs_along_depth ? 0 : 1});
}

void wgmma_fence(Builder& kb, std::span<const Variable> sums) {
  kb.emit(Op::WgmmaFence, {}, slots_of(sums));
}

void end_wgmma_group(Builder& kb) { kb.emit(Op::WgmmaCommit, {}, {}); }

void await_wgmma(Builder& kb, int pending, std::span<const Variable> complete) {
  kb.emit(Op::WgmmaWait, {}, slots_of(complete), 0, {pending});
}

}  // namespace fw::kernel
