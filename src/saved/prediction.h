// One step of generation, with prompt-lookup speculation.
//
// Where a text's last tokens have occurred before, those that followed them then are a *guess*. The
// model reads the guess along with the new tokens, and each position is sampled in turn for as long
// as the samples agree with the guess. So guessing changes how many calls a text takes, and not the
// text.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "saved/sampling.h"
#include "saved/session.h"

namespace fw::saved {

// The activations of so many tokens fit the CPU's caches.
constexpr size_t kLongestPiece = 512;

struct Prompt {
  int64_t slot = 0;
  std::span<const int64_t> tokens;  // which are new to the slot
  Sampling sampling;
  int64_t most_guesses = 0;
};

using Predictions = std::vector<std::vector<int64_t>>;

// For each prompt, the tokens that follow it: one, and one more for each guess that was right. None
// follows an end token. The slot then holds all but the last of them. A long prompt is read in
// pieces.
Predictions predict(Session& session, std::span<const Prompt> prompts,
                    const runtime::Resources& resources);

}  // namespace fw::saved
