// Sweeps over a row of logits, written so that the compiler vectorizes them. A search makes several
// for each beam and token, over a vocabulary of tens of thousands.
#pragma once

#include <cstddef>
#include <span>

namespace fw::saved {

// NaN if any is NaN, and -infinity if there are none.
float highest(std::span<const float> scores);
// The place of the first score that is that.
size_t place_of_highest(std::span<const float> scores);
// log(sum(exp(scores)))
float log_total(std::span<const float> scores);
// Turns the scores into log-probabilities, unless their total is not finite.
bool normalize(std::span<float> scores);

}  // namespace fw::saved
