// `paged_attention`: causal attention of several sequences' newest tokens, whose keys and values
// lie in the pages of a shared cache. Its operands are
//
//   q         f32[heads, tokens, group, d]      the sequences end to end; a group shares its keys
//   k         f32[heads, pages, d, 64]          a page holds 64 consecutive positions of a sequence
//   v         f32[heads, pages, 64, e]
//   scale     f32[]
//   starts    i64[sequences + 1]                each sequence's first token, and then `tokens`
//   lengths   i64[sequences]                    in positions, of which its tokens are the last
//   table     i64[sequences, longest]           each sequence's pages, in order
//   bias      f32[heads, tokens, group, 64 * longest]    optional; added to the scaled scores
//
// and its result is f32[heads, tokens, group, e]. A token sees its own position and those before
// it: all of them, or the attribute `number` in all. If that is kCrossAttention, the positions
// are another text's, and each token sees them all. Pages that no token sees are never read.
// Integers out of their range are clamped to it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/kv_page.h"

namespace fw::graph {

inline constexpr size_t kSequenceStarts = 4;
inline constexpr size_t kSequenceLengths = 5;
inline constexpr size_t kPageTable = 6;
inline constexpr size_t kPagedBias = 7;
inline constexpr int64_t kCrossAttention = -1;

}  // namespace fw::graph
