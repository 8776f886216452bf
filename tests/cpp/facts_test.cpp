#include "sym/facts.h"

#include <gtest/gtest.h>

#include <random>

#include "base/arithmetic.h"
#include "base/format.h"
#include "graph/text.h"
#include "harness.h"

namespace fw::sym {
namespace {

class Knowing : public testing::Test {
 protected:
  const Expr n = size("n");
  const Expr m = size("m");
  const Expr k = integer("k");
  Facts facts;
};

TEST_F(Knowing, EqualConditionsAreOne) {
  EXPECT_EQ(less(n, m), less_equal(2 * n + 1, 2 * m));
  EXPECT_EQ(less(n, m), !less_equal(m, n));
  EXPECT_EQ(equal(n, m), equal(3 * m, 3 * n));
  EXPECT_EQ(less(n, m) & equal(k, 1), equal(k, 1) & less(n, m));
  EXPECT_TRUE(equal(2 * n, 2 * m + 1).is(false));
  EXPECT_TRUE((less(n, m) | less_equal(m, n)).is(true));
  EXPECT_TRUE(less(symbol("b", {1, 64}), 65).is(true));
  EXPECT_EQ(to_string(less(n, m - 2) | not_equal(k, -1)), "any(n + 3 <= m, k + 1 != 0)");
}

TEST_F(Knowing, IntervalsSaturate) {
  const Expr big = symbol("big", {int64_t{1} << 40, int64_t{1} << 41});
  EXPECT_EQ(bounds(big * big), (Interval{.low = INT64_MAX - 1}));
  EXPECT_EQ(bounds(k * k), (Interval{.low = 0}));
  EXPECT_EQ(bounds(symbol("b", {-7, 9}) / symbol("d", {2, 3})), (Interval{-4, 4}));
  EXPECT_EQ(bounds(k % -5), (Interval{-4, 0}));
}

TEST_F(Knowing, InequalitiesChain) {
  EXPECT_EQ(facts.decide(less(k, 10)), Truth::Unknown);
  facts.assume(less(k, n));
  facts.assume(less_equal(n, m));
  facts.assume(less_equal(m, 10));
  EXPECT_EQ(facts.decide(less(k, 10)), Truth::True);
  EXPECT_EQ(facts.decide(equal(k, m)), Truth::False);
  EXPECT_EQ(facts.simplify(min(k, m) + max(m, 12)), k + 12);
  EXPECT_EQ(facts.range(2 * m + 1), (Interval{1, 21}));
}

TEST_F(Knowing, DivisibilityIsUsed) {
  facts.assume(equal(n % 12, 0));
  facts.assume(equal(k % m, 0));
  EXPECT_EQ(facts.simplify((n + 5) % 4), 1);
  EXPECT_EQ(facts.simplify(n / 12 * 24), 2 * n);
  EXPECT_EQ(facts.simplify(k / m * m), k);
  EXPECT_EQ(facts.decide(equal(n % 8, 0)), Truth::Unknown);
}

TEST_F(Knowing, AnEqualityReplacesTheLaterSymbol) {
  for (const Expr symbol : {k, m, n}) facts.introduce(symbol);
  facts.assume(less_equal(n, 20));
  facts.assume(equal(n, 2 * m));
  facts.assume(equal(m, k + 1));
  EXPECT_EQ(facts.simplify(n + m), 3 * k + 3);
  EXPECT_EQ(facts.range(k), (Interval{-1, 9}));
}

TEST_F(Knowing, InequationsAndAlternativesNarrow) {
  facts.assume(not_equal(n, 1) & (equal(m, 5) | less(n, 2)));
  facts.assume(not_equal(n, 0));
  EXPECT_EQ(facts.range(n), (Interval{.low = 2}));
  EXPECT_EQ(facts.simplify(m), 5);
}

TEST_F(Knowing, AContradictionTeachesNothing) {
  facts.assume(less(n, 4));
  EXPECT_EQ(test::error_of([&] { facts.assume(equal(m, 2) & less(m + 1, n)); }),
            "all(m + 2 <= n, m == 2) contradicts what is already known");
  EXPECT_EQ(facts.simplify(m), m);
}

TEST_F(Knowing, TheCacheKeepsTheLatestAndIsDroppedByNews) {
  Facts small(2);
  const auto state = [&] {
    const CacheInfo info = small.cache_info();
    return fmt::format("{} hits, {} misses, {} kept", info.hits, info.misses, info.size);
  };
  for (const Expr e : {n, m, n, k, n, m}) small.range(e);
  EXPECT_EQ(state(), "2 hits, 4 misses, 2 kept");
  small.assume(less_equal(0, n));
  EXPECT_EQ(state(), "2 hits, 4 misses, 2 kept");
  small.assume(less_equal(3, n));
  EXPECT_EQ(state(), "2 hits, 4 misses, 0 kept");
  EXPECT_EQ(small.range(n).low, 3);
  small.cache_clear();
  EXPECT_EQ(state(), "2 hits, 5 misses, 0 kept");
}

// Random facts and questions about three symbols, whose ranges are small enough to enumerate.
class Enumerated : public testing::Test {
 protected:
  using Point = std::array<int64_t, 3>;

  // Beside its meaning, which is worked out without the engine.
  template <typename T>
  struct Sample {
    T form;
    std::function<int64_t(const Point&)> value;
  };

  Sample<Expr> expression(int depth) {
    if (depth == 0 || pick(5) == 0) {
      const int64_t choice = pick(9);
      if (choice < 6)
        return {symbols_.at(choice % 3), [=](const Point& p) { return p.at(choice % 3); }};
      const int64_t constant = pick(9) - 2;
      return {constant, [=](const Point&) { return constant; }};
    }
    const auto a = expression(depth - 1);
    const auto combine = [&](const Sample<Expr>& b, auto form, auto apply) {
      return Sample<Expr>{form(a.form, b.form),
                          [=](const Point& p) { return apply(a.value(p), b.value(p)); }};
    };
    const auto b = expression(static_cast<int>(pick(depth)));
    switch (pick(8)) {
      case 0: return combine(divisor(), std::divides(), floor_div);
      case 1: return combine(divisor(), std::modulus(), floor_mod);
      case 2: return combine(b, [](Expr x, Expr y) { return min(x, y); }, std::ranges::min);
      case 3: return combine(b, [](Expr x, Expr y) { return max(x, y); }, std::ranges::max);
      case 4: return combine(b, std::multiplies(), std::multiplies());
      case 5: return combine(b, std::minus(), std::minus());
      default: return combine(b, std::plus(), std::plus());
    }
  }

  Sample<Condition> condition(int depth) {
    const auto combine = [&](const auto& a, const auto& b, auto form, auto apply) {
      return Sample<Condition>{form(a.form, b.form),
                               [=](const Point& p) { return apply(a.value(p), b.value(p)); }};
    };
    const auto a = expression(2);
    const auto b = expression(static_cast<int>(pick(2)));
    switch (pick(depth > 0 ? 8 : 6)) {
      case 0: return combine(a, b, less, std::less());
      case 1: return combine(a, b, equal, std::equal_to());
      case 2: return combine(a, b, not_equal, std::not_equal_to());
      case 3:
        return combine(
            b, divisor(), [](Expr x, Expr y) { return equal(x % y, 0); },
            [](int64_t x, int64_t y) { return x % y == 0; });
      case 6:
        return combine(condition(depth - 1), condition(0), std::bit_and(), std::logical_and());
      case 7: return combine(condition(depth - 1), condition(0), std::bit_or(), std::logical_or());
      default: return combine(b, a, less_equal, std::less_equal());
    }
  }

  static std::vector<Point> all_points() {
    std::vector<Point> points;
    for (int64_t a = 0; a <= 8; ++a) {
      for (int64_t b = 1; b <= 4; ++b) {
        for (int64_t c = -3; c <= 3; ++c) points.push_back({a, b, c});
      }
    }
    return points;
  }

  Map<int64_t> at(const Point& p) const {
    return {{symbols_[0], p[0]}, {symbols_[1], p[1]}, {symbols_[2], p[2]}};
  }

  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }

 private:
  Sample<Expr> divisor() {
    if (pick(4) == 0) return {symbols_[1], [](const Point& p) { return p[1]; }};
    const int64_t constant = std::array{2, 2, 3, 4, -2}.at(pick(5));
    return {constant, [=](const Point&) { return constant; }};
  }

  std::array<Expr, 3> symbols_{symbol("a", {0, 8}), symbol("b", {1, 4}), symbol("c", {-3, 3})};
  std::mt19937 random_{2};
};

TEST_F(Enumerated, AConditionKeepsItsMeaningInEveryForm) {
  const std::vector<Point> points = all_points();
  for (int round = 0; round < 1500; ++round) {
    const auto [form, value] = condition(2);
    const std::string text = fmt::format(
        "symbols [0 <= a <= 8, 1 <= b <= 4, -3 <= c <= 3] graph() sizes=[a, b, c] {{"
        " %0 = check condition=[{}] : opaque return }}",
        form);
    ASSERT_EQ(graph::parse(text)[0].attributes.condition, form) << text;
    for (int tries = 0; tries < 8; ++tries) {
      const Point& p = points[pick(std::ssize(points))];
      ASSERT_EQ(evaluate(indicator(form), at(p)), value(p)) << text;
      ASSERT_EQ(evaluate(!form, at(p)), value(p) == 0) << text;
    }
  }
}

TEST_F(Enumerated, NoAnswerIsWrong) {
  int learned_answers = 0;
  for (int round = 0; round < 1500; ++round) {
    Facts facts;
    std::vector<Point> points = all_points();
    std::string story;
    for (int64_t count = 1 + pick(4); count > 0 && !points.empty(); --count) {
      const auto fact = condition(1);
      story += fmt::format("{}; ", fact.form);
      std::erase_if(points, [&](const Point& p) { return fact.value(p) == 0; });
      const bool refused = test::error_of([&] { facts.assume(fact.form); }) != "no error";
      ASSERT_TRUE(!refused || points.empty()) << story;
    }
    for (int query = 0; query < 6 && !points.empty(); ++query) {
      const auto question = condition(1);
      const auto e = expression(3);
      const Truth truth = facts.decide(question.form);
      const Interval range = facts.range(e.form);
      const Expr simple = facts.simplify(e.form);
      learned_answers += truth != Truth::Unknown && !question.form.is(truth == Truth::True) ? 1 : 0;
      SCOPED_TRACE(fmt::format("{}is {}? {} became {}", story, question.form, e.form, simple));
      for (const Point& p : points) {
        ASSERT_NE(truth, question.value(p) != 0 ? Truth::False : Truth::True);
        ASSERT_TRUE(range.contains(e.value(p)));
        ASSERT_TRUE(simple == e.form || evaluate(simple, at(p)) == e.value(p));
      }
    }
  }
  EXPECT_GT(learned_answers, 300);
}

}  // namespace
}  // namespace fw::sym
