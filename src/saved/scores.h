// Sweeps over a row of logits, written so that the compiler vectorizes them. A search makes several
// for each beam and token, over a vocabulary of tens of thousands.
#pragma once

#include <span>

namespace fw::saved {

// It passes over NaN, and is -infinity if there is nothing else.
float highest(std::span<const float> scores);
// log(sum(exp(scores)))
float log_total(std::span<const float> scores);

}  // namespace fw::saved
