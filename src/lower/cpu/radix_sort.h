// A stable sort of one task's entries, in its scratch memory: an LSD radix sort that skips the
// digits in which no two entries differ, or for few entries a count of each one's rank.
#pragma once

#include "lower/loops.h"

namespace fw::lower::cpu {

// An *entry* is a u64: 32 bits of a key above the position from which the key came.
Value make_entry(Value word, Value position);
Value position_of(Value entry);

class RadixSort {
 public:
  // There is room for a vector past `capacity`.
  RadixSort(Emitter& kb, Expr capacity);

  // Where the entries are now. Sorting may move them.
  [[nodiscard]] Pointer entries() const;
  void sort(Expr count);

 private:
  void sort_by_counting_ranks(Expr count);
  void sort_by_digit(Expr count, Value shift);
  Value differing_bits(Expr count);
  // Makes the other half of the memory the current one, and returns it.
  Pointer flip();

  Emitter& kb_;
  Expr room_;
  Pointer both_;
  kernel::Variable half_;
};

}  // namespace fw::lower::cpu
