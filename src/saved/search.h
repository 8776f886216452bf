// Generation under constraints, for several texts at once: greedy, sampled, or by beam search.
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
#include "saved/session.h"

namespace fw::saved {

struct Strategy {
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

  // Text i continues slot i * beams, and takes the slots up to the next text's for its beams. Its
  // prompt must start with the tokens that the slot holds, and have more.
  Search(Strategy strategy, const std::vector<Tokens>& prompts);

  // Adds a token to each running text in one pass, and frees the slots of those that end. Returns
  // how many still run. After an error the search cannot go on.
  int64_t step(Session& session, const runtime::Resources& resources);
  // The tokens after this prompt that can no longer change. At the end, they are the best text.
  [[nodiscard]] Tokens settled(size_t number) const;

 private:
  struct Beam {
    Tokens tokens;  // with the prompt
    float score = 0;
    int64_t slot = 0;
  };

  struct Text {
    size_t prompt_length = 0;
    int64_t first_slot = 0;
    std::vector<Beam> running;   // the best first
    std::vector<Beam> finished;  // likewise, with their lengths penalized
  };

  struct Continuation {
    float score = 0;
    size_t beam = 0;
    int64_t token = 0;
  };

  void constrain(const Text& text, const Beam& beam, std::span<float> scores) const;
  void choose(Text& text, std::span<float> logits) const;
  [[nodiscard]] std::vector<Continuation> best_continuations(const Text& text,
                                                             std::span<float> logits) const;
  void branch(Text& text, std::span<float> logits, Slots& slots) const;
  void give_slots(Text& text, Slots& slots) const;
  [[nodiscard]] bool has_ended(const Tokens& tokens) const;
  [[nodiscard]] bool can_improve(const Text& text) const;
  [[nodiscard]] float penalized(float score, size_t length) const;

  Strategy strategy_;
  std::vector<Text> texts_;
};

}  // namespace fw::saved
