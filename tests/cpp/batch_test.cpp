// Generations that share a small language model's steps.
#include "saved/batch.h"

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <vector>

#include "runtime/workspace.h"
#include "saved/buffer_pool.h"

namespace fw::saved {
namespace {

using TokenList = std::vector<int64_t>;

class Batching : public testing::Test {
 protected:
  int64_t join(const TokenList& prompt, int64_t count, int64_t beams = 1) {
    const Constraints constraints{.max_length = std::ssize(prompt) + count};
    return batch_.join({prompt, {.constraints = constraints, .beams = beams}});
  }

  void leave(int64_t id) { batch_.leave(id); }

  // Returns how many generations advanced.
  size_t step() {
    const auto progress = batch_.step({pool_, *runtime::borrow_workspace(), 2});
    for (const Progress& each : progress) {
      last_[each.id] = each;
      texts_[each.id].insert(texts_[each.id].end(), each.tokens.begin(), each.tokens.end());
    }
    return progress.size();
  }

  [[nodiscard]] const Progress& last(int64_t id) const { return last_.at(id); }
  [[nodiscard]] const TokenList& text(int64_t id) const { return texts_.at(id); }

 private:
  Batch batch_{std::make_shared<Model>(FW_TESTS_DIR "/../files/version-1-decoder.fw", true),
               {.running = 2, .cached_tokens = 128}};
  BufferPool pool_;
  std::map<int64_t, Progress> last_;
  std::map<int64_t, TokenList> texts_;
};

// The tokens are those that `transformers` generates after 3, 1, 4.
TEST_F(Batching, GenerationsJoinWaitLeaveAndReuseTheirPrefixes) {
  const int64_t first = join({3, 1, 4}, 8);
  EXPECT_EQ(step(), 1);
  const int64_t leaving = join({5}, 8);
  const int64_t waiting = join({3, 1, 4, 12}, 3);
  EXPECT_EQ(step(), 2);
  leave(leaving);
  while (step() > 0) {
  }
  EXPECT_EQ(text(first), TokenList({12, 4, 29, 0, 29, 21, 18, 12}));
  EXPECT_EQ(text(waiting), TokenList({4, 29, 0}));
  EXPECT_EQ(text(leaving).size(), 1);
  EXPECT_EQ(last(waiting).reused, 3);
}

TEST_F(Batching, AnErrorFailsOnlyItsOwnGeneration) {
  const int64_t wrong = join({3, 1 << 20}, 2);
  const int64_t right = join({3, 1, 4}, 2);
  EXPECT_EQ(step(), 2);
  EXPECT_EQ(step(), 1);
  EXPECT_FALSE(last(wrong).error.empty());
  EXPECT_EQ(text(right), TokenList({12, 4}));
}

TEST_F(Batching, BeamsGiveTheSameTextBesideOtherGenerations) {
  const int64_t alone = join({3, 1, 4}, 6, 3);
  while (step() > 0) {
  }
  const int64_t greedy = join({3, 1, 4}, 3);
  EXPECT_EQ(step(), 1);
  const int64_t beside = join({3, 1, 4}, 6, 3);
  join({5, 9}, 6, 2);
  while (step() > 0) {
  }
  EXPECT_EQ(text(alone).size(), 6);
  EXPECT_EQ(text(beside), text(alone));
  EXPECT_EQ(text(greedy), TokenList({12, 4, 29}));
}

}  // namespace
}  // namespace fw::saved
