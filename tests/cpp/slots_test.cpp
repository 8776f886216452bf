// A decoder's pages and its sampling, with no program.
#include "saved/slots.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "saved/sampling.h"
#include "saved/scores.h"

namespace fw::saved {
namespace {

// A cache for the whole text, and one with a window.
Slots some_slots() { return Slots({{{DType::F32, {64}, 0}, {DType::F32, {64}, 100}}, 1 << 20}); }

// Returns the number of pages that each cache then has.
std::vector<int64_t> append(Slots& slots, int64_t slot, size_t count) {
  const std::vector<int64_t> tokens(count);
  const std::vector<Request> requests = {{slot, tokens}};
  const auto caches = slots.prepare(requests).subspan(DecoderPorts::kFirstCache);
  slots.commit(requests);
  return {caches[0].shape[0], caches[1].shape[0]};
}

TEST(Slots, MemoryGrowsWithTheTextButNotBeyondAWindow) {
  Slots slots = some_slots();
  EXPECT_EQ(append(slots, 0, 1), std::vector<int64_t>({4, 4}));
  for (int i = 0; i < 4000; ++i) append(slots, 0, 1);
  EXPECT_EQ(append(slots, 0, 1), std::vector<int64_t>({64, 4}));
}

TEST(Slots, CopiesShareTheirPagesAndGiveThemBack) {
  Slots slots = some_slots();
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(append(slots, 0, 1500)[0], 32);
    for (int64_t beam = 1; beam <= 8; ++beam) {
      slots.copy(0, beam);
      EXPECT_EQ(append(slots, beam, 1)[0], 32);
    }
    slots.clear();
  }
}

TEST(Sampling, PenaltiesApplyToTheTextsTokens) {
  std::vector<float> logits = {4, -4, 4, 1};
  const std::vector<int64_t> text = {0, 1, 0, 77};
  const Sampling penalties{
      .repetition_penalty = 2, .presence_penalty = 1, .frequency_penalty = 0.5};
  EXPECT_EQ(sample(logits, text, penalties), 2);
  EXPECT_EQ(logits, std::vector<float>({0, -9.5, 4, 1}));
}

TEST(Scores, AgreeWithPlainLoopsAtAnyLength) {
  for (const size_t length : {1, 33, 5000}) {
    std::vector<float> scores(length);
    double total = 0;
    for (size_t i = 0; i < length; ++i) {
      scores[i] = i % 7 == 3 ? -INFINITY : std::round(150 * std::sin(static_cast<float>(i))) / 2;
      total += std::exp(double{scores[i]});
    }
    EXPECT_NEAR(log_total(scores), std::log(total), 1e-5);
    EXPECT_EQ(place_of_highest(scores), std::ranges::max_element(scores) - scores.begin());
    scores[length / 2] = NAN;
    EXPECT_EQ(place_of_highest(scores), length / 2);
    EXPECT_TRUE(std::isnan(log_total(scores)));
  }
}

TEST(Sampling, RefusesLogitsThatAreNotFinite) {
  std::vector<float> logits = {1, NAN, 2};
  EXPECT_THROW(sample(logits, {}, {}), InvalidInput);
}

}  // namespace
}  // namespace fw::saved
