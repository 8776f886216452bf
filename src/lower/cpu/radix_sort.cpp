#include "lower/cpu/radix_sort.h"

namespace fw::lower::cpu {
namespace {

using enum DType;

constexpr int kLanes = kernel::kCompressLanes;
constexpr int kWordBits = 32;
constexpr int kDigitBits = 8;
constexpr int kBuckets = 1 << kDigitBits;
// Counting ranks takes about count / 8 cycles for an entry, and four passes of a radix sort 20.
constexpr int64_t kMostCounted = 160;

}  // namespace

Value make_entry(Value word, Value position) {
  return (convert(bitcast(word, U32), U64) << kWordBits) | convert(convert(position, U32), U64);
}

Value position_of(Value entry) { return convert(convert(entry, U32), I64); }

RadixSort::RadixSort(Emitter& kb, Expr capacity)
    : kb_(kb),
      room_(capacity + kLanes),
      both_(kb.scratch(U64, 2 * room_)),
      half_(kb.variable(kb.index(0))) {}

Pointer RadixSort::entries() const { return both_ + kb_.bind(kb_.get(half_), 2) * room_; }

Pointer RadixSort::flip() {
  kb_.set(half_, kb_.get(half_) ^ 1);
  return entries();
}

void RadixSort::sort(Expr count) {
  const Value differing = differing_bits(count);
  kb_.when(not_equal(differing, 0), [&] {
    kb_.when_less(count, kMostCounted + 1, [&] { sort_by_counting_ranks(count); });
    kb_.when_less(kMostCounted, count, [&] {
      kb_.loop(kWordBits / kDigitBits, [&](Expr digit) {
        const Value shift = bitcast(kb_.index(digit * kDigitBits), U64);
        kb_.when(not_equal((differing >> shift) & (kBuckets - 1), 0),
                 [&] { sort_by_digit(count, shift + kWordBits); });
      });
    });
  });
}

Value RadixSort::differing_bits(Expr count) {
  const Pointer all = entries();
  const Value first = kb_.load(all);
  const auto bits = kb_.variable(splat(kb_.bits(U64, 0), kLanes));
  for_vectors(kb_, count, kLanes, [&](Expr i, const Lanes& lanes) {
    const Value difference = kb_.load_vector(all + i, kLanes) ^ first;
    const auto active = kb_.mask(lanes);
    kb_.set(bits, kb_.get(bits) | (active ? select(~*active, 0, difference) : difference));
  });
  return fold_lanes(kb_.get(bits), [](Value a, Value b) { return a | b; }) >> kWordBits;
}

void RadixSort::sort_by_counting_ranks(Expr count) {
  const Pointer from = entries();
  const Pointer to = flip();
  const Pointer words = kb_.scratch(I32, kMostCounted + kLanes);
  const Pointer ranks = kb_.scratch(I32, kMostCounted + kLanes);
  const Expr vectors = sym::ceil_div(count, kLanes);
  kb_.loop(vectors, [&](Expr v) {
    const Value word = convert(kb_.load_vector(from + v * kLanes, kLanes) >> kWordBits, I32);
    kb_.store_vector(words + v * kLanes, word ^ INT32_MIN);  // x86 compares only with signs
  });
  kb_.loop(vectors, [&](Expr v) {
    const Expr first = v * kLanes;
    const Value own = kb_.load_vector(words + first, kLanes);
    const auto rank = kb_.variable(splat(convert(kb_.index(first), I32), kLanes));
    const auto add = [&](Value is_ahead) { kb_.set(rank, kb_.get(rank) + convert(is_ahead, I32)); };
    // Equal words keep their order.
    kb_.loop(first, [&](Expr j) {
      kb_.set(rank, kb_.get(rank) - convert(own < kb_.load(words + j), I32));
    });
    kb_.loop(sym::min(count - first, kLanes), [&](Expr j) {
      const Value other = kb_.load(words + (first + j));
      const Value lane = kb_.emit(kernel::Op::Ramp, {I32, kLanes}, {});
      add((other < own) | (equal(other, own) & (convert(kb_.index(j), I32) < lane)));
    });
    kb_.loop(count - first - kLanes,
             [&](Expr j) { add(kb_.load(words + (first + kLanes + j)) < own); });
    kb_.store_vector(ranks + first, kb_.get(rank));
  });
  kb_.loop(count, [&](Expr i) {
    kb_.store(to + kb_.bind(convert(kb_.load(ranks + i), I64), room_), kb_.load(from + i));
  });
}

void RadixSort::sort_by_digit(Expr count, Value shift) {
  const Pointer from = entries();
  const Pointer to = flip();
  const Pointer buckets = kb_.scratch(U32, kBuckets);
  const auto take_place = [&](Value entry) {
    const Pointer bucket =
        buckets + kb_.bind(bitcast((entry >> shift) & (kBuckets - 1), I64), kBuckets);
    const Value place = kb_.load(bucket);
    kb_.store(bucket, place + 1);
    return place;
  };

  kb_.loop(kBuckets / kLanes, [&](Expr v) {
    kb_.store_vector(buckets + v * kLanes, splat(kb_.bits(U32, 0), kLanes));
  });
  kb_.loop(count, [&](Expr i) { take_place(kb_.load(from + i)); });
  const auto start = kb_.variable(kb_.bits(U32, 0));
  kb_.loop(kBuckets, [&](Expr bucket) {
    const Value size = kb_.load(buckets + bucket);
    kb_.store(buckets + bucket, kb_.get(start));
    kb_.set(start, kb_.get(start) + size);
  });
  kb_.loop(count, [&](Expr i) {
    const Value entry = kb_.load(from + i);
    kb_.store(to + kb_.bind(convert(take_place(entry), I64), room_), entry);
  });
}

}  // namespace fw::lower::cpu
