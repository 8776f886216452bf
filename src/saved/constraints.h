// The rules by which a model's generation settings forbid or force the next token.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace fw::saved {

// They mean what they do in `transformers`. Lengths include the prompt.
struct Constraints {
  using Tokens = std::vector<int64_t>;

  Tokens end_tokens;
  int64_t min_length = 0;
  int64_t max_length = 0;
  int64_t no_repeat_ngram_size = 0;
  std::vector<Tokens> banned;  // no text holds one of these runs
  Tokens banned_first;         // of the first token that is not forced
  Tokens forced_first;  // unless it is empty, the token after a lone start token is among them
  Tokens forced_last;   // likewise the token that reaches `max_length`

  // If set, the tokens from this one on are times, in ascending order. Each stretch of text then
  // lies between two of them, and they never go back.
  std::optional<int64_t> first_timestamp;
  std::optional<int64_t> latest_start;  // counted from `first_timestamp`

  // Gives -infinity to each token that may not follow the text. Tokens outside the row are ignored.
  void apply(std::span<float> scores, std::span<const int64_t> text, size_t prompt_length) const;
};

}  // namespace fw::saved
