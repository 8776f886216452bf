// A *decoder* is a language model whose KV cache lies in pages that the runtime owns. Its program
// takes the new tokens of several sequences, end to end:
//
//   input_ids   i64[1, tokens]
//   positions   i64[1, tokens]                   of each token in its sequence
//   starts      i64[sequences + 1]               as for graph/paged_attention.h
//   lengths     i64[sequences]                   likewise
//   wanted      i64[rows]                        the tokens whose logits it returns
//   places      i64[pools, tokens]               where each is written: 64 times a page, and a line
//   tables      i64[pools, sequences, longest]   each sequence's pages
//   caches...   T[pages, ...]                    which it changes
//
// The caches of one sliding window share a *pool* of page numbers; the pools ascend by window. The
// metadata's `fusewright.kv_windows` lists each cache's window, which is 0 for the whole text.
//
// With `fusewright.rope_switch`, all the keys of a sequence change once it is longer than that.
//
// A decoder is its file's first entry. If it translates or transcribes, each sequence attends to a
// *source* too, whose keys and values lie in the caches whose window is kSource. Neighbouring
// sequences with the same source form a run, and these ports follow the caches:
//
//   source_starts    i64[runs + 1]
//   source_lengths   i64[runs]
//   source_table     i64[runs, longest]
//
// The second entry is then the *encoder*. It takes a batch of sources, and returns their lengths,
// i64[batch], and for each of those caches their pages, T[batch, pages, ...].
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "file/contents.h"

namespace fw::saved {

struct DecoderPorts {
  struct Cache {
    DType dtype = DType::F32;
    std::vector<int64_t> page_shape;
    int64_t window = 0;
  };

  static constexpr size_t kFirstCache = 7;
  static constexpr size_t kSourcePorts = 3;
  static constexpr size_t kEncoder = 1;
  static constexpr int64_t kSource = -1;

  [[nodiscard]] bool has_sources() const;
  [[nodiscard]] bool switches_between(int64_t shorter, int64_t longer) const {
    return 0 < shorter && shorter <= rope_switch && rope_switch < longer;
  }
  [[nodiscard]] size_t count() const {
    return kFirstCache + caches.size() + (has_sources() ? kSourcePorts : 0);
  }

  std::vector<Cache> caches;
  int64_t capacity = 0;             // of one sequence, in tokens
  std::vector<int64_t> end_tokens;  // which end a text
  int64_t rope_switch = 0;          // or 0 for none
};

// Leaves a decoder with the ports that its users see: one sequence's `input_ids`, and one row of
// logits. Any other file stays as it is.
std::optional<DecoderPorts> take_decoder_ports(file::Contents& contents);

}  // namespace fw::saved
