// What the schedules of attention and of its gradient share.
#pragma once

#include <optional>

#include "lower/cpu/block.h"

namespace fw::lower::cpu {

// It passes over a NaN in b, which reaches the result through its weight.
Value higher(Value a, Value b);
// What is subtracted from scores whose maximum this is.
Value shift_for(Value highest);

// Idle lanes get zeros: stale memory could hold subnormals, which are slow.
void pack_panel(Emitter& kb, ScalarId source, const Point& point, const Span& rows,
                const Span& queries, const Block& panel, int width);

// How products become scores: see graph::Builder::attention.
struct Scores {
  Value scale;
  std::optional<ScalarId> bias;
  std::optional<ScalarId> gate;
  bool causal = false;
};

// Scales and masks a block with a row of products for each key. Returns each query's maximum.
Value adjust_scores(Emitter& kb, const Scores& scores, const Point& point, const Span& keys,
                    const Span& queries, const Block& block, int panel_width, int width);

}  // namespace fw::lower::cpu
