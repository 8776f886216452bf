#include "saved/prediction.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace fw::saved {
namespace {

// A single token has occurred before too often by chance.
constexpr int64_t kShortestMatch = 2;
constexpr int64_t kLongestMatch = 4;
constexpr int64_t kMostGuesses = 64;

// Appends what followed the latest earlier occurrence of the text's longest ending. As in LZ77, the
// copy may run on into itself.
void append_guess(std::vector<int64_t>& text, int64_t count) {
  const std::span<const int64_t> known = text;
  for (int64_t n = std::min(kLongestMatch, std::ssize(text) - 1); n >= kShortestMatch; --n) {
    const auto match = std::ranges::find_end(known.first(known.size() - 1), known.last(n));
    if (match.empty()) continue;
    const int64_t first = match.end() - known.begin();
    for (int64_t i = 0; i < count; ++i) text.push_back(text[first + i]);
    return;
  }
}

// A slot's whole text, in one call.
struct Draft {
  std::vector<int64_t> text;  // with the guess
  int64_t cached = 0;
  int64_t known = 0;

  [[nodiscard]] int64_t rows() const { return std::ssize(text) - known + 1; }
};

Draft draft_of(const Prompt& prompt, std::span<const int64_t> cached, const DecoderPorts& ports) {
  prompt.sampling.check();
  if (prompt.most_guesses < 0) throw InvalidInput("guesses must be 0 or more");
  Draft draft{{cached.begin(), cached.end()}, std::ssize(cached)};
  draft.text.insert(draft.text.end(), prompt.tokens.begin(), prompt.tokens.end());
  draft.known = std::ssize(draft.text);
  // A guess must not switch the rope for the tokens before it.
  const int64_t end =
      ports.switches_between(draft.known, ports.capacity) ? ports.rope_switch : ports.capacity;
  const int64_t count = std::min({prompt.most_guesses, kMostGuesses, end - draft.known});
  if (count > 0 && !prompt.tokens.empty()) append_guess(draft.text, count);
  return draft;
}

std::vector<int64_t> accept(const Draft& draft, float* logits, size_t width,
                            const Sampling& sampling, std::span<const int64_t> end_tokens) {
  std::vector<int64_t> tokens;
  for (size_t length = draft.known;; ++length, logits += width) {
    const int64_t token = sample({logits, width}, std::span(draft.text).first(length), sampling);
    tokens.push_back(token);
    if (length == draft.text.size() || token != draft.text[length] ||
        std::ranges::count(end_tokens, token) > 0)
      return tokens;
  }
}

Predictions predict_in_one_call(Session& session, std::span<const Prompt> prompts,
                                const runtime::Resources& resources) {
  Slots& slots = session.slots();
  const DecoderPorts& ports = session.model().decoder().value();
  std::vector<Draft> drafts;
  std::vector<Request> requests;
  drafts.reserve(prompts.size());
  for (const Prompt& prompt : prompts) {
    const Draft& draft = drafts.emplace_back(draft_of(prompt, slots.tokens(prompt.slot), ports));
    requests.push_back({prompt.slot, std::span(draft.text).subspan(draft.cached), draft.rows()});
  }
  runtime::Values results;
  session.advance(requests, resources, results);

  auto* logits = static_cast<float*>(results.tensors[0].memory.data);
  const int64_t width = results.tensors[0].layout.shape[1];
  Predictions predictions;
  try {
    for (size_t i = 0; i < prompts.size(); logits += drafts[i++].rows() * width) {
      predictions.push_back(
          accept(drafts[i], logits, width, prompts[i].sampling, ports.end_tokens));
      slots.rewind(prompts[i].slot, drafts[i].known + std::ssize(predictions[i]) - 1);
    }
  } catch (...) {
    for (size_t i = 0; i < prompts.size(); ++i) slots.rewind(prompts[i].slot, drafts[i].cached);
    throw;
  }
  return predictions;
}

bool is_long(const Prompt& prompt) { return prompt.tokens.size() > kLongestPiece; }

}  // namespace

Predictions predict(Session& session, std::span<const Prompt> prompts,
                    const runtime::Resources& resources) {
  const auto& ports = session.model().decoder();
  const bool can_always_rewind = !ports || ports->rope_switch == 0;  // to undo a failed call
  if (std::ranges::none_of(prompts, is_long) && can_always_rewind)
    return predict_in_one_call(session, prompts, resources);
  std::vector<Request> whole;
  for (const Prompt& prompt : prompts) whole.push_back({prompt.slot, prompt.tokens});
  Predictions predictions;
  session.slots().undo_on_error(whole, [&] {
    std::vector<Prompt> rest(prompts.begin(), prompts.end());
    for (Prompt& prompt : rest) {
      for (; is_long(prompt); prompt.tokens = prompt.tokens.subspan(kLongestPiece)) {
        runtime::Values unread;
        session.advance({{{prompt.slot, prompt.tokens.first(kLongestPiece)}}}, resources, unread);
      }
    }
    predictions = predict_in_one_call(session, rest, resources);
  });
  return predictions;
}

}  // namespace fw::saved
