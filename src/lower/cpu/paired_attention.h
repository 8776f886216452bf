// Attention's operands as pairs of bfloat16, for a CPU whose dot product of those is faster than
// float32. A launch of its own converts the keys and the values, once for all the queries.
//
// A word of a key or a query pairs two features that lie half a head apart, so that nothing moves
// between lanes. A word of a value pairs a key with the next one. Every key starts a pair, since a
// ragged sequence may start at any.
#pragma once

#include "lower/cpu/attention.h"
#include "lower/cpu/microkernel.h"

namespace fw::lower::cpu {

class PairedAttention {
 public:
  static bool suits(const Job& job, const Attention& attention);
  // Adds the launch that converts.
  PairedAttention(Job& job, const Attention& attention);

  // Pairs the rows of a float32 panel of queries, in place.
  void pair_queries(Emitter& kb, const Block& queries) const;
  [[nodiscard]] Product scores(Emitter& kb, Expr batch, const Span& keys,
                               const Block& queries) const;
  // Pairs the rows of the weights, in place. An odd last key is left to `add_last_key`.
  [[nodiscard]] Product sums(Emitter& kb, Expr batch, const Span& keys, const Block& weights) const;
  void add_last_key(Emitter& kb, Expr batch, const Span& keys, const Block& weights,
                    const Block& sums) const;

 private:
  void convert(Emitter& kb) const;
  // A row for each key, with its own words and then those of its value.
  [[nodiscard]] Block words(Emitter& kb, Expr batch) const;

  const Attention& a_;
  Expr half_;
  Expr first_value_;
  Expr pitch_;
  fusion::BufferId workspace_ = 0;
};

}  // namespace fw::lower::cpu
