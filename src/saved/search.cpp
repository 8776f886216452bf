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

// Scores are looked at one by one only in the blocks whose highest might be kept.
constexpr size_t kSkippedTogether = 512;

// Keeps the `room` highest scores in order. Of equal ones, the earlier stays ahead.
template <typename T>
void rank(std::vector<T>& best, T item, size_t room) {
  const auto place = std::ranges::upper_bound(best, item.score, std::greater(), &T::score);
  best.insert(place, std::move(item));
  if (best.size() > room) best.pop_back();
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

Search::Search(Strategy strategy, Tokens prompt, int64_t first_slot)
    : strategy_(std::move(strategy)), prompt_length_(prompt.size()), first_slot_(first_slot) {
  strategy_.check();
  if (prompt.empty()) throw InvalidInput("the prompt has no tokens");
  if (std::ssize(prompt) >= strategy_.constraints.max_length)
    throw InvalidInput("the prompt leaves no room for a new token");
  running_.push_back({std::move(prompt), 0, first_slot});
}

std::span<const int64_t> Search::settled() const {
  const Tokens& best = (finished_.empty() ? running_ : finished_).front().tokens;
  auto end = best.end();
  for (const Beam& beam : running_)
    end = std::mismatch(best.begin(), end, beam.tokens.begin(), beam.tokens.end()).first;
  return std::span(best.begin(), end).subspan(prompt_length_);
}

void Search::extend(std::span<float> logits) {
  if (strategy_.beams == 1) {
    choose(logits);
  } else {
    branch(logits);
  }
}

void Search::constrain(const Beam& beam, std::span<float> scores) const {
  penalize(scores, beam.tokens, strategy_.sampling);
  strategy_.constraints.apply(scores, beam.tokens, prompt_length_);
}

void Search::choose(std::span<float> logits) {
  Beam& beam = running_.front();
  constrain(beam, logits);
  beam.tokens.push_back(draw_token(logits, beam.tokens.size(), strategy_.sampling));
  if (has_ended(beam.tokens)) std::swap(running_, finished_);
}

// So many that enough are left to go on if each beam's end tokens are among them.
std::vector<Search::Continuation> Search::best_continuations(std::span<float> logits) const {
  const size_t room =
      std::max<size_t>(strategy_.constraints.end_tokens.size() + 1, 2) * strategy_.beams;
  const size_t width = logits.size() / running_.size();
  std::vector<Continuation> best;
  const auto is_kept = [&](float score) {
    return score >
           (best.size() < room ? -std::numeric_limits<float>::infinity() : best.back().score);
  };
  for (size_t number = 0; number < running_.size(); ++number) {
    const Beam& beam = running_[number];
    const std::span<float> scores = logits.subspan(number * width, width);
    if (!normalize(scores)) throw InvalidInput("cannot search: the logits are not finite");
    constrain(beam, scores);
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

void Search::branch(std::span<float> logits) {
  const std::vector<Continuation> best = best_continuations(logits);
  const std::vector<Beam> parents = std::exchange(running_, {});
  const auto beams = static_cast<size_t>(strategy_.beams);
  for (size_t place = 0; place < best.size() && running_.size() < beams; ++place) {
    Beam beam = parents[best[place].beam];
    beam.tokens.push_back(best[place].token);
    beam.score = best[place].score;
    if (!has_ended(beam.tokens)) {
      running_.push_back(std::move(beam));
    } else if (place < beams) {
      beam.score = penalized(beam.score, beam.tokens.size() - prompt_length_);
      rank(finished_, std::move(beam), beams);
    }
  }
  if (running_.empty() && finished_.empty())
    throw InvalidInput("the generation settings forbid every token");
  if (!can_improve()) running_.clear();
}

void Search::give_slots(Slots& slots) {
  std::vector<int64_t> spare;
  for (int64_t slot = first_slot_; slot < first_slot_ + strategy_.beams; ++slot)
    if (std::ranges::count(running_, slot, &Beam::slot) == 0) spare.push_back(slot);
  for (Beam& beam : running_) {
    if (&*std::ranges::find(running_, beam.slot, &Beam::slot) == &beam) continue;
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

bool Search::can_improve() const {
  if (running_.empty() || std::ssize(finished_) < strategy_.beams) return true;
  if (strategy_.stopping == Strategy::Stopping::Early) return false;
  const Beam& best = running_.front();
  const bool may_grow =
      strategy_.stopping == Strategy::Stopping::Never && strategy_.length_penalty > 0;
  const size_t length = may_grow ? strategy_.constraints.max_length : best.tokens.size();
  return penalized(best.score, length - prompt_length_) > finished_.back().score;
}

float Search::penalized(float score, size_t length) const {
  return score / static_cast<float>(std::pow(length, strategy_.length_penalty));
}

}  // namespace fw::saved
