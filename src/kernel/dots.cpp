#include "kernel/dots.h"

#include <utility>

namespace fw::kernel {
namespace {

using enum DType;

// Number `i` of those in each lane, from the low end.
Value number_in(Value lanes, DType dtype, int i) {
  const int bits = 8 * static_cast<int>(size_of(dtype));
  const Value words = bitcast(lanes, I32);
  if (dtype == BF16) return flushed(bitcast(words >> (bits * i) << bits, F32));
  return dtype == U8 ? (words >> (bits * i)) & 0xff
                     : words << (32 - (bits * (i + 1))) >> (32 - bits);
}

Value dot_in_halves(Value a, Value b, Value sums) {
  Builder& kb = *sums.builder;
  if (kb.features().dot_in_halves) return apply(Op::DotHalves, {a, b, sums});
  const auto halves = [&](Value x) { return kb.emit(Op::Bitcast, {I16, 2 * x.lanes()}, {x}); };
  const Value low = (halves(a) & 0xff) * (halves(b) << 8 >> 8);
  const Value high = ((halves(a) >> 8) & 0xff) * (halves(b) >> 8);
  return kb.emit(Op::Bitcast, sums.type, {halves(sums) + low + high});
}

}  // namespace

Value pinned(Value x) {
  return x.builder->features().is_emulated ? x : x.builder->emit(Op::Pin, x.type, {x});
}

Value add_halves(Value sums) {
  if (!sums.builder->features().dot_in_halves) return number_in(sums, I16, 0) + (sums >> 16);
  return apply(Op::DotPairs, {sums, beside(sums, 0x00010001), beside(sums, 0)});
}

Value dot(Op op, Value a, Value b, Value sums) {
  if (op == Op::DotHalves) return dot_in_halves(a, b, sums);
  if (!sums.builder->features().is_emulated) return apply(op, {a, b, sums});
  const DType b_holds = op == Op::DotFloats ? BF16 : (op == Op::DotPairs ? I16 : I8);
  const DType a_holds = op == Op::DotMixed ? U8 : b_holds;
  // The hardware adds the highest term first.
  for (int i = 4 / static_cast<int>(size_of(a_holds)); i-- > 0;)
    sums = add_term(a, a_holds, b, b_holds, i, sums);
  return sums;
}

Value add_term(Value a, DType a_holds, Value b, DType b_holds, int i, Value sums) {
  sums = mul_add(number_in(a, a_holds, i), number_in(b, b_holds, i), sums);
  return a_holds == BF16 ? flushed(sums) : sums;
}

Value flushed(Value x) {
  return select(abs(x) < 0x1p-126, bitcast(bitcast(x, U32) & 0x80000000, F32), x);
}

Value look_up_bytes(Value indices, std::vector<int> table) {
  Builder& kb = *indices.builder;
  if (!kb.features().is_emulated)
    return kb.emit(Op::Lookup, indices.type, {indices}, 0, std::move(table));

  const Pointer entries = kb.scratch(U8, std::ssize(table));
  for (int i = 0; i < std::ssize(table); ++i) kb.store(entries + i, kb.bits(U8, table[i]));
  const Pointer bytes = kb.scratch(U8, indices.lanes());
  kb.store_vector(bytes, indices & 0x7f);
  kb.loop(indices.lanes(), [&](Expr lane) {
    const Expr entry = kb.bind(convert(kb.load(bytes + lane), I64), std::ssize(table));
    kb.store(bytes + lane, kb.load(entries + entry));
  });
  return kb.load_vector(bytes, indices.lanes());
}

}  // namespace fw::kernel
