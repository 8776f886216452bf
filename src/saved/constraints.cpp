#include "saved/constraints.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "saved/scores.h"

namespace fw::saved {
namespace {

using Text = std::span<const int64_t>;

// The scores of the tokens from `first` up to `end`.
std::span<float> among(std::span<float> scores, int64_t first,
                       int64_t end = std::numeric_limits<int64_t>::max()) {
  end = std::clamp<int64_t>(end, 0, std::ssize(scores));
  return scores.first(end).subspan(std::clamp<int64_t>(first, 0, end));
}

void forbid(std::span<float> scores) {
  std::ranges::fill(scores, -std::numeric_limits<float>::infinity());
}

void set_each(std::span<float> scores, Text tokens,
              float score = -std::numeric_limits<float>::infinity()) {
  for (const int64_t token : tokens)
    if (token >= 0 && token < std::ssize(scores)) scores[token] = score;
}

void force(std::span<float> scores, Text tokens) {
  if (tokens.empty()) return;
  forbid(scores);
  set_each(scores, tokens, 0);
}

// Forbids the run's last token if the text ends with the others.
void forbid_run(std::span<float> scores, Text text, Text run) {
  if (run.empty() || run.size() > text.size() + 1) return;
  if (std::ranges::equal(run.first(run.size() - 1), text.last(run.size() - 1)))
    set_each(scores, run.last(1));
}

// `said` is the text without its prompt.
void keep_time(std::span<float> scores, Text said, const Constraints& c, int64_t zero) {
  const auto is_time = [&](int64_t token) { return token >= zero; };
  const std::span<float> words = among(scores, 0, zero);
  const std::span<float> times = among(scores, zero);
  forbid(among(scores, zero - 1, zero));  // the token that asks for no timestamps
  if (said.empty()) {
    forbid(words);
    if (c.latest_start) forbid(among(among(times, *c.latest_start), 1));
    return;
  }

  const bool has_closed = said.size() > 1 && is_time(said.back()) && !is_time(said.rbegin()[1]);
  if (has_closed) {  // another stretch opens, or the text ends
    forbid(among(words, 0, c.end_tokens.empty() ? zero : c.end_tokens.front()));
  } else if (is_time(said.back())) {
    forbid(times);
  }
  const auto backwards = std::views::reverse(said);
  if (const auto last = std::ranges::find_if(backwards, is_time); last != backwards.end())
    forbid(among(scores, zero, has_closed ? *last : *last + 1));
  // A time's probability is spread over its neighbours, so they count together.
  if (log_total(times) > highest(words)) forbid(words);
}

}  // namespace

void Constraints::apply(std::span<float> scores, Text text, size_t prompt_length) const {
  const int64_t length = std::ssize(text);
  for (int64_t i = 0; no_repeat_ngram_size > 0 && i <= length - no_repeat_ngram_size; ++i)
    forbid_run(scores, text, text.subspan(i, no_repeat_ngram_size));
  if (length < min_length) set_each(scores, end_tokens);
  for (const Tokens& run : banned) forbid_run(scores, text, run);
  if (length == 1) force(scores, forced_first);
  if (length + 1 == max_length) force(scores, forced_last);
  const bool starts_forced = prompt_length == 1 && !forced_first.empty();
  if (text.size() == prompt_length + (starts_forced ? 1 : 0)) set_each(scores, banned_first);
  if (first_timestamp) keep_time(scores, text.subspan(prompt_length), *this, *first_timestamp);
}

}  // namespace fw::saved
