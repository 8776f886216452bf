#include "saved/search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <utility>

#include "base/error.h"
#include "saved/scores.h"

namespace fw::saved {
namespace {

constexpr int64_t kMostBeams = 64;
// Scores are looked at one by one only in the blocks whose highest might be kept.
constexpr size_t kSkippedTogether = 512;

// Keeps the `room` highest scores in order. Of equal ones, the earlier stays ahead.
template <typename T>
void rank(std::vector<T>& best, T item, size_t room) {
  const auto place = std::ranges::upper_bound(best, item.score, std::greater(), &T::score);
  best.insert(place, std::move(item));
  if (best.size() > room) best.pop_back();
}

// Turns the scores into log-probabilities, unless their total is not finite.
bool normalize(std::span<float> scores) {
  const float total = log_total(scores);
  if (!std::isfinite(total)) return false;
  for (float& score : scores) score -= total;
  return true;
}

}  // namespace

void Strategy::check() const {
  sampling.check();
  if (beams < 1 || beams > kMostBeams)
    throw InvalidInput("beams must be from 1 to " + std::to_string(kMostBeams));
  if (beams > 1 && sampling.temperature != 0)
    throw InvalidInput("a beam search does not sample: set beams to 1, or temperature to 0");
  if (!std::isfinite(length_penalty)) throw InvalidInput("length_penalty must be finite");
  if (constraints.first_timestamp.value_or(1) < 1)
    throw InvalidInput("the timestamps must follow the other tokens");
}

Search::Search(Strategy strategy, const std::vector<Tokens>& prompts)
    : strategy_(std::move(strategy)) {
  strategy_.check();
  for (const Tokens& prompt : prompts) {
    if (std::ssize(prompt) >= strategy_.constraints.max_length)
      throw InvalidInput("the prompt leaves no room for a token");
    const int64_t slot = std::ssize(texts_) * strategy_.beams;
    texts_.push_back({prompt.size(), slot, {{prompt, 0, slot}}});
  }
}

int64_t Search::step(Session& session, const runtime::Resources& resources) {
  Slots& slots = session.slots();
  std::vector<Request> requests;
  for (const Text& text : texts_) {
    for (const Beam& beam : text.running) {
      const size_t cached = std::min(slots.tokens(beam.slot).size(), beam.tokens.size());
      requests.push_back({beam.slot, std::span(beam.tokens).subspan(cached)});
    }
  }
  if (requests.empty()) return 0;
  runtime::Values results;
  session.advance(requests, resources, results);

  auto* rows = static_cast<float*>(results.tensors[0].memory.data);
  const int64_t width = results.tensors[0].layout.shape[1];
  for (Text& text : texts_) {
    if (text.running.empty()) continue;
    const std::span logits(rows, text.running.size() * width);
    rows += logits.size();
    if (strategy_.beams == 1) {
      choose(text, logits);
    } else {
      branch(text, logits, slots);
    }
    for (int64_t i = 0; i < strategy_.beams && text.running.empty(); ++i)
      slots.rewind(text.first_slot + i, 0);
  }
  return std::ranges::count_if(texts_, [](const Text& text) { return !text.running.empty(); });
}

Search::Tokens Search::settled(size_t number) const {
  const Text& text = texts_.at(number);
  const Tokens& best = (text.finished.empty() ? text.running : text.finished).front().tokens;
  auto end = best.end();
  for (const Beam& beam : text.running)
    end = std::mismatch(best.begin(), end, beam.tokens.begin(), beam.tokens.end()).first;
  return {best.begin() + static_cast<ptrdiff_t>(text.prompt_length), end};
}

void Search::constrain(const Text& text, const Beam& beam, std::span<float> scores) const {
  penalize(scores, beam.tokens, strategy_.sampling);
  strategy_.constraints.apply(scores, beam.tokens, text.prompt_length);
}

void Search::choose(Text& text, std::span<float> logits) const {
  Beam& beam = text.running.front();
  constrain(text, beam, logits);
  beam.tokens.push_back(draw_token(logits, beam.tokens.size(), strategy_.sampling));
  if (has_ended(beam.tokens)) std::swap(text.running, text.finished);
}

// So many that enough are left to go on if each beam's end tokens are among them.
std::vector<Search::Continuation> Search::best_continuations(const Text& text,
                                                             std::span<float> logits) const {
  const size_t room =
      std::max<size_t>(strategy_.constraints.end_tokens.size() + 1, 2) * strategy_.beams;
  const size_t width = logits.size() / text.running.size();
  std::vector<Continuation> best;
  const auto is_kept = [&](float score) {
    return score >
           (best.size() < room ? -std::numeric_limits<float>::infinity() : best.back().score);
  };
  for (size_t number = 0; number < text.running.size(); ++number) {
    const Beam& beam = text.running[number];
    const std::span<float> scores = logits.subspan(number * width, width);
    if (!normalize(scores)) throw InvalidInput("cannot search: the logits are not finite");
    constrain(text, beam, scores);
    if (strategy_.renormalizes) normalize(scores);
    for (size_t first = 0; first < width; first += kSkippedTogether) {
      const std::span<float> block =
          scores.subspan(first, std::min(kSkippedTogether, width - first));
      if (!is_kept(beam.score + highest(block))) continue;
      for (size_t i = 0; i < block.size(); ++i) {
        const float score = beam.score + block[i];
        if (is_kept(score)) rank(best, {score, number, static_cast<int64_t>(first + i)}, room);
      }
    }
  }
  return best;
}

void Search::branch(Text& text, std::span<float> logits, Slots& slots) const {
  const std::vector<Continuation> best = best_continuations(text, logits);
  const std::vector<Beam> parents = std::exchange(text.running, {});
  const auto beams = static_cast<size_t>(strategy_.beams);
  for (size_t place = 0; place < best.size() && text.running.size() < beams; ++place) {
    Beam beam = parents[best[place].beam];
    beam.tokens.push_back(best[place].token);
    beam.score = best[place].score;
    if (!has_ended(beam.tokens)) {
      text.running.push_back(std::move(beam));
    } else if (place < beams) {
      beam.score = penalized(beam.score, beam.tokens.size() - text.prompt_length);
      rank(text.finished, std::move(beam), beams);
    }
  }
  if (text.running.empty() && text.finished.empty())
    throw InvalidInput("the generation settings forbid every token");
  if (!can_improve(text)) text.running.clear();
  give_slots(text, slots);
}

// Each beam still names its parent's slot.
void Search::give_slots(Text& text, Slots& slots) const {
  std::vector<int64_t> spare;
  for (int64_t slot = text.first_slot; slot < text.first_slot + strategy_.beams; ++slot)
    if (std::ranges::count(text.running, slot, &Beam::slot) == 0) spare.push_back(slot);
  for (Beam& beam : text.running) {
    if (&*std::ranges::find(text.running, beam.slot, &Beam::slot) == &beam) continue;
    slots.copy(beam.slot, spare.back());
    beam.slot = spare.back();
    spare.pop_back();
  }
}

bool Search::has_ended(const Tokens& tokens) const {
  const Constraints& constraints = strategy_.constraints;
  return std::ssize(tokens) >= constraints.max_length ||
         std::ranges::count(constraints.end_tokens, tokens.back()) != 0;
}

bool Search::can_improve(const Text& text) const {
  if (text.running.empty() || std::ssize(text.finished) < strategy_.beams) return true;
  if (strategy_.stopping == Strategy::Stopping::Early) return false;
  const Beam& best = text.running.front();
  const bool may_grow =
      strategy_.stopping == Strategy::Stopping::Never && strategy_.length_penalty > 0;
  const size_t length = may_grow ? strategy_.constraints.max_length : best.tokens.size();
  return penalized(best.score, length - text.prompt_length) > text.finished.back().score;
}

float Search::penalized(float score, size_t length) const {
  return score / static_cast<float>(std::pow(length, strategy_.length_penalty));
}

}  // namespace fw::saved
