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

// Likewise for consecutive elements.
void prefetch(Emitter& kb, const Pointer& start, Expr elements, Share share, int64_t line_bytes);

}  // namespace fw::lower::cpu
