// An attention as its schedules see it.
#pragma once

#include <optional>
#include <vector>

#include "lower/cpu/job.h"
#include "lower/loops.h"

namespace fw::lower::cpu {

struct Attention {
  explicit Attention(Job& job);

  // What turns a query's weighted sum into its result, given the total of its weights.
  Value normalizer(Emitter& kb, Value total) const;

  const graph::Node& node;
  std::vector<Axis> batch;
  Axis queries;
  Axis keys;
  Axis features;  // of queries and keys
  Axis outputs;   // of values and results
  // The masks count positions from the start of each sequence. Unless it is ragged, there is one.
  Axis sequences;
  Axis mask_queries;
  Axis mask_keys;

  ScalarId q = 0;
  ScalarId k = 0;
  ScalarId v = 0;
  ScalarId scale = 0;
  std::optional<ScalarId> bias;
  std::optional<ScalarId> gate;
  ScalarId first_row = 0;  // of a ragged sequence
  ScalarId end_row = 0;
  ScalarId anchor = 0;

  DType dtype = DType::F32;
  int width = 1;  // lanes of that dtype
};

void schedule_flash_attention(Job& job, const Attention& attention);

// For up to this many queries, where the time goes into reading the keys and values.
inline constexpr int64_t kMostDecodedQueries = 4;
void schedule_flash_decoding(Job& job, const Attention& attention);

}  // namespace fw::lower::cpu
