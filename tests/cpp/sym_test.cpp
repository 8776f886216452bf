#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <random>

#include "base/arithmetic.h"
#include "base/format.h"
#include "graph/text.h"
#include "harness.h"
#include "sym/expr.h"

namespace fw::sym {

// GoogleTest finds this by its name.
void PrintTo(Expr e, std::ostream* out) { *out << to_string(e); }

namespace {

class Sym : public testing::Test {
 protected:
  const Expr n = size("n");
  const Expr m = size("m");
  const Expr k = integer("k");
  const Expr i = index("i", n);
  const Expr j = index("j", 4);
};

TEST_F(Sym, EqualPolynomialsAreOneExpr) {
  EXPECT_EQ(n + m, m + n);
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(n * (m + 2) - m * n, n + n);
  EXPECT_EQ(n - n, 0);
  EXPECT_EQ(min(n, m), min(m, n));
  EXPECT_NE(n, integer("n"));
}

TEST_F(Sym, DivisionUndoesAReshape) {
  EXPECT_EQ((i * 4 + j) / 4, i);
  EXPECT_EQ((i * 4 + j) % 4, j);
  EXPECT_EQ((j * n + i) / n, j);
  EXPECT_EQ((j * n + i) % n, i);
  EXPECT_EQ(k / 2 / 3, k / 6);
  EXPECT_EQ(k % 12 % 4, k % 4);
  EXPECT_EQ(join_digits(k / 4 * 4 + k % 4), k);
}

TEST_F(Sym, DivisionRoundsDown) {
  EXPECT_EQ(Expr(-7) / 2, -4);
  EXPECT_EQ(Expr(-7) % 2, 1);
  EXPECT_EQ(Expr(7) % -2, -1);
  EXPECT_EQ(ceil_div(Expr(7), Expr(2)), 4);
}

TEST_F(Sym, ProvesWhatRangesImplyAndNoMore) {
  EXPECT_TRUE(proves_le(0, n * m));
  EXPECT_TRUE(proves_lt(i * 4 + j, n * 4));
  EXPECT_TRUE(proves_le(min(n, m), n));
  EXPECT_TRUE(proves_le(n / 2, n));
  EXPECT_FALSE(proves_le(0, k));
  EXPECT_FALSE(proves_lt(0, n));
  EXPECT_FALSE(proves_le(n, m));
}

TEST_F(Sym, OverflowAndMissingValuesAreErrors) {
  EXPECT_THROW(Expr(INT64_MAX) + 1, InvalidInput);
  EXPECT_THROW(evaluate(n * n, {{n, int64_t{1} << 32}}), InvalidInput);
  EXPECT_THROW(evaluate(n + m, {{n, 1}}), InvalidInput);
}

using Point = Map<int64_t>;

// An expression beside its meaning. That is undefined where a symbolic divisor is zero: the rules
// assume that such a size belongs to a tensor with elements.
struct Sample {
  Expr expr;
  std::string text;
  std::function<std::optional<int64_t>(const Point&)> value;
};

class SymProperty : public Sym {
 protected:
  static constexpr int kSamples = 1500;

  Sample sample(int depth, bool with_indices = true) {
    if (depth == 0 || pick(8) == 0) return leaf(with_indices);
    const Sample a = sample(depth - 1, with_indices);
    const Sample b = sample(pick(depth), with_indices);
    const auto combine = [&](Expr expr, const char* op, auto apply, bool divides = false) {
      return Sample{expr, fmt::format("({} {} {})", a.text, op, b.text),
                    [=](const Point& point) -> std::optional<int64_t> {
                      const auto x = a.value(point);
                      const auto y = b.value(point);
                      if (!x || !y || (divides && *y == 0)) return std::nullopt;
                      return apply(*x, *y);
                    }};
    };
    switch (pick(9)) {
      case 0: return combine(a.expr - b.expr, "-", std::minus());
      case 1: return combine(a.expr / b.expr, "//", floor_div, true);
      case 2: return combine(a.expr % b.expr, "%", floor_mod, true);
      case 3: return combine(min(a.expr, b.expr), "min", std::ranges::min);
      case 4: return combine(max(a.expr, b.expr), "max", std::ranges::max);
      case 5:
      case 6: return combine(a.expr * b.expr, "*", std::multiplies());
      default: return combine(a.expr + b.expr, "+", std::plus());
    }
  }

  // Calls `holds(point, value)` at a spread of the points where the sample is defined.
  template <typename Property>
  void check(const Sample& s, Property holds) {
    for (int tries = 0; tries < 24; ++tries) {
      const int64_t size = 1 + pick(6);
      const Point point{{n, size}, {m, pick(5)}, {k, pick(13) - 6}, {i, pick(size)}, {j, pick(4)}};
      if (const auto value = s.value(point)) {
        ASSERT_TRUE(holds(point, *value))
            << fmt::format("{} became {}, at {}", s.text, s.expr, point);
      }
    }
  }

  int pick(int64_t count) { return static_cast<int>(random_() % count); }

 private:
  Sample leaf(bool with_indices) {
    if (pick(3) == 0) {
      const int64_t c = std::array{-3, -1, 0, 1, 2, 2, 3, 4, 4, 8, 12}.at(pick(11));
      return {c, std::to_string(c), [c](const Point&) { return c; }};
    }
    const Expr symbol = std::array{n, m, k, i, j}.at(pick(with_indices ? 5 : 3));
    return {symbol, symbol.name(), [symbol](const Point& point) { return point.at(symbol); }};
  }

  std::mt19937 random_{1};
};

TEST_F(SymProperty, CanonicalFormKeepsTheValue) {
  for (int round = 0; round < 4 * kSamples; ++round) {
    const Sample s = sample(4);
    check(s, [&](const Point& point, int64_t value) { return evaluate(s.expr, point) == value; });
  }
}

TEST_F(SymProperty, WhatIsProvedHolds) {
  int proofs = 0;
  for (int round = 0; round < 4 * kSamples; ++round) {
    const Sample low = sample(3);
    const Sample high = sample(2);
    if (!proves_le(low.expr, high.expr)) continue;
    ++proofs;
    SCOPED_TRACE("proved to be at most " + high.text);
    check(low, [&](const Point& point, int64_t value) {
      return value <= high.value(point).value_or(value);
    });
  }
  EXPECT_GT(proofs, kSamples / 4);
}

TEST_F(SymProperty, JoiningDigitsKeepsTheValue) {
  for (int round = 0; round < kSamples; ++round) {
    const Sample s = sample(3);
    const Expr base = pick(2) == 0 ? n : Expr(2 + pick(4));
    const Expr joined = join_digits((s.expr / base * base + s.expr % base) * m + s.expr % 3);
    check(s, [&](const Point& point, int64_t value) {
      return evaluate(joined, point) == (value * point.at(m)) + floor_mod(value, 3);
    });
  }
}

TEST_F(SymProperty, SubstitutionKeepsTheValue) {
  for (int round = 0; round < kSamples; ++round) {
    const Sample outer = sample(3);
    const Sample inner = sample(2);
    const Expr composed = substitute(outer.expr, {{k, inner.expr}});
    SCOPED_TRACE("as k in " + outer.text);
    check(inner, [&](const Point& point, int64_t value) {
      Point moved = point;
      moved[k] = value;
      const auto expected = outer.value(moved);
      return !expected || evaluate(composed, point) == *expected;
    });
  }
}

TEST_F(SymProperty, ACoefficientIsTheSlope) {
  for (int round = 0; round < kSamples; ++round) {
    const Sample s = sample(3);
    const std::optional<Expr> slope = coefficient(s.expr, k);
    if (!slope) continue;
    check(s, [&](Point point, int64_t value) {
      ++point[k];
      const auto next = s.value(point);
      return !next || *next - value == evaluate(*slope, point);
    });
  }
}

TEST_F(SymProperty, TextParsesBackToTheSameExpr) {
  for (int round = 0; round < kSamples; ++round) {
    const Expr e = sample(4, false).expr;
    const std::string text =
        fmt::format("symbols [k] graph() sizes=[n, m, k] {{ return sizes=[{}] }}", e);
    EXPECT_EQ(graph::parse(text).size_outputs.at(0), e);
  }
}

}  // namespace
}  // namespace fw::sym
