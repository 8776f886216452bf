#include "saved/sampling.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/error.h"
#include "saved/scores.h"

namespace fw::saved {
namespace {

struct Candidate {
  float weight = 0;  // a logit at first
  int32_t token = 0;
};

// Ties go to the lower token, so that no standard library's sort decides them.
bool is_likelier(const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

double total_of(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

int64_t likeliest(std::span<const float> logits) {
  const size_t best = place_of_highest(logits);
  if (best == logits.size() || !std::isfinite(logits[best]))
    throw InvalidInput("cannot choose a token: the logits are not finite");
  return static_cast<int64_t>(best);
}

// Keeps the fewest candidates that have the share `p` of the weight.
void keep_nucleus(std::vector<Candidate>& candidates, double p) {
  const double total = total_of(candidates);
  // All that are lighter than this weigh less than 1 - p together, so they need no sorting.
  const double least = (1 - p) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& c) { return c.weight < least; });
  std::ranges::sort(candidates, is_likelier);
  size_t kept = 0;
  for (double sum = 0; kept < candidates.size() && sum < p * total; ++kept)
    sum += candidates[kept].weight;
  candidates.resize(kept);
}

// In [0, 1). The standard fixes what a seed sequence gives, but not what a distribution does.
double draw(uint64_t seed, uint64_t position) {
  std::seed_seq sequence{seed & UINT32_MAX, seed >> 32, position};
  uint32_t bits = 0;
  sequence.generate(&bits, &bits + 1);
  return bits * 0x1p-32;
}

}  // namespace

void Sampling::check() const {
  const auto require = [](bool holds, const char* name, const char* range) {
    if (!holds) throw InvalidInput(std::string(name) + " must be " + range);
  };
  require(std::isfinite(repetition_penalty) && repetition_penalty > 0, "repetition_penalty",
          "above 0");
  require(std::isfinite(presence_penalty), "presence_penalty", "finite");
  require(std::isfinite(frequency_penalty), "frequency_penalty", "finite");
  require(std::isfinite(temperature) && temperature >= 0, "temperature", "0 or more");
  require(top_k >= 0, "top_k", "0 or more");
  require(top_p > 0 && top_p <= 1, "top_p", "above 0, and at most 1");
  require(min_p >= 0 && min_p <= 1, "min_p", "from 0 to 1");
}

void penalize(std::span<float> logits, std::span<const int64_t> text, const Sampling& s) {
  if (s.repetition_penalty == 1 && s.presence_penalty == 0 && s.frequency_penalty == 0) return;
  std::map<int64_t, int> counts;
  for (const int64_t token : text) ++counts[token];
  for (const auto& [token, count] : counts) {
    if (token < 0 || token >= std::ssize(logits)) continue;
    const double logit = logits[token];
    const double scaled = logit < 0 ? logit * s.repetition_penalty : logit / s.repetition_penalty;
    logits[token] = static_cast<float>(scaled - s.presence_penalty - (count * s.frequency_penalty));
  }
}

int64_t sample(std::span<float> logits, std::span<const int64_t> text, const Sampling& sampling) {
  penalize(logits, text, sampling);
  return draw_token(logits, text.size(), sampling);
}

int64_t draw_token(std::span<const float> logits, size_t position, const Sampling& sampling) {
  const int64_t best = likeliest(logits);
  if (sampling.temperature == 0) return best;

  std::vector<Candidate> candidates(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) candidates[i] = {logits[i], static_cast<int32_t>(i)};
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, is_likelier);
    candidates.resize(sampling.top_k);
  }
  for (Candidate& c : candidates)
    c.weight = std::exp(static_cast<float>((c.weight - logits[best]) / sampling.temperature));
  if (sampling.top_p < 1) keep_nucleus(candidates, sampling.top_p);
  std::erase_if(candidates, [&](const Candidate& c) { return c.weight < sampling.min_p; });

  double rest = draw(sampling.seed, position) * total_of(candidates);
  for (const Candidate& candidate : candidates) {
    rest -= candidate.weight;
    if (rest < 0) return candidate.token;
  }
  return best;
}

}  // namespace fw::saved
