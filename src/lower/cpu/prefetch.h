// Software prefetches, spread among a GEMM's arithmetic. A burst of them would stall as loads do,
// so each tile issues only its share.
#pragma once

#include "lower/loops.h"
#include "lower/traffic.h"

namespace fw::lower::cpu {

// Share `number` of some prefetches that `count` points in the kernel divide among them.
struct Share {
  Expr number;
  Expr count;
};

// Prefetches one share of the cache lines that the traffic touches in a block, at the spans'
// full capacity. Accesses that are consecutive along neither span are passed over.
void prefetch(Emitter& kb, const Traffic& traffic, const Point& point, const Span& a, const Span& b,
              Share share, int64_t line_bytes);

// Prefetches the columns of one row, in whatever the roots load and in the `others`. It finds the
// rows that gathers will read, which the hardware cannot.
void prefetch_row(Emitter& kb, const std::vector<ScalarId>& roots, Point& row, const Span& columns,
                  std::vector<Access> others, int64_t line_bytes);

// One share of consecutive elements.
void prefetch(Emitter& kb, const Pointer& start, Expr elements, Share share, int64_t line_bytes);

}  // namespace fw::lower::cpu
