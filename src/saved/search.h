// One text's generation under constraints: greedy, sampled, or by beam search.
//
// Each beam has a slot. When a beam has several continuations, the best one keeps its slot, and the
// others get copies of it, which share its pages. Beams are scored, finished and stopped as in
// `transformers`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "saved/constraints.h"
#include "saved/sampling.h"
#include "saved/slots.h"

namespace fw::saved {

struct Strategy {
  static constexpr int64_t kMostBeams = 64;

  // A beam search ends when it has as many finished texts as beams, and ...
  enum class Stopping : uint8_t {
    Early,   // at once
    Likely,  // no running beam would beat one of them at its present length
    Never,   // none could at any length
  };

  Constraints constraints;
  Sampling sampling;  // beams take only its penalties
  int64_t beams = 1;
  double length_penalty = 1;  // a text's log-probability is divided by its length to this power
  Stopping stopping = Stopping::Likely;
  bool renormalizes = false;  // the probabilities that the constraints leave

  // Throws InvalidInput for a setting out of its range.
  void check() const;
};

class Search {
 public:
  using Tokens = std::vector<int64_t>;

  struct Beam {
    Tokens tokens;  // with the prompt
    float score = 0;
    int64_t slot = 0;
  };

  // The text starts in `first_slot`, and its other beams take the slots that follow.
  Search(Strategy strategy, Tokens prompt, int64_t first_slot);

  [[nodiscard]] const Strategy& strategy() const { return strategy_; }
  // They have one length, and the best is first. None is left at the end.
  [[nodiscard]] std::span<const Beam> running() const { return running_; }
  // The tokens after the prompt that can no longer change. At the end, they are the best text.
  [[nodiscard]] std::span<const int64_t> settled() const;

  // Adds a token to the text, from a row of logits for each running beam, which it overwrites.
  // After an error the search cannot go on.
  void extend(std::span<float> logits);
  // Must follow `extend`, after which each beam still names its parent's slot.
  void give_slots(Slots& slots);

 private:
  struct Continuation {
    float score = 0;
    size_t beam = 0;
    int64_t token = 0;
  };

  void constrain(const Beam& beam, std::span<float> scores) const;
  void choose(std::span<float> logits);
  [[nodiscard]] std::vector<Continuation> best_continuations(std::span<float> logits) const;
  void branch(std::span<float> logits);
  [[nodiscard]] bool has_ended(const Tokens& tokens) const;
  [[nodiscard]] bool can_improve() const;
  [[nodiscard]] float penalized(float score, size_t length) const;

  Strategy strategy_;
  size_t prompt_length_;
  int64_t first_slot_;
  std::vector<Beam> running_;
  std::vector<Beam> finished_;  // the best first, with their lengths penalized
};

}  // namespace fw::saved
