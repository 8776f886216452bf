// Choosing the next token from a row of logits.
#pragma once

#include <cstdint>
#include <span>

namespace fw::saved {

// The steps apply in this order, as in `transformers`. With the defaults, none changes anything and
// the likeliest token is taken.
struct Sampling {
  // For each token that the text holds: the first divides a positive logit and multiplies a
  // negative one, the second is subtracted once, and the third for each occurrence.
  double repetition_penalty = 1;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  uint64_t seed = 0;

  // Throws InvalidInput for a setting out of its range.
  void check() const;
};

// The token that follows `text`. The draw depends on the seed and the text's length alone, and so
// not on other slots or on guesses. It overwrites the logits.
int64_t sample(std::span<float> logits, std::span<const int64_t> text, const Sampling& sampling);
// Its two halves: the penalties, and all that follows them.
void penalize(std::span<float> logits, std::span<const int64_t> text, const Sampling& s);
int64_t draw_token(std::span<const float> logits, size_t position, const Sampling& sampling);

}  // namespace fw::saved
