#include "runtime/overlap.h"

#include <gtest/gtest.h>

#include <array>
#include <bitset>
#include <random>

namespace fw::runtime {
namespace {

constexpr int64_t kBytes = 4096;

// Of two axes, from the middle of one block of memory.
struct View {
  int64_t offset;
  std::array<int64_t, 2> shape;
  std::array<int64_t, 2> strides;
  DType dtype = DType::F32;

  [[nodiscard]] int64_t first_byte() const { return kBytes / 2 + offset * size_of(dtype); }

  [[nodiscard]] std::bitset<kBytes> bytes() const {
    std::bitset<kBytes> found;
    for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
      const int64_t element = i / shape[1] * strides[0] + i % shape[1] * strides[1];
      for (int64_t byte = 0; byte < size_of(dtype); ++byte)
        found.set(first_byte() + element * size_of(dtype) + byte);
    }
    return found;
  }
};

std::optional<Overlap> find(const std::vector<View>& views, const std::vector<bool>& is_written) {
  std::array<std::byte, kBytes> memory{};
  std::vector<Tensor> tensors;
  tensors.reserve(views.size());
  for (const View& view : views)
    tensors.push_back({{&memory.at(view.first_byte())}, {view.dtype, view.shape, view.strides}});
  return find_overlap(tensors, is_written);
}

TEST(Overlap, NoneIsMissed) {
  std::mt19937 random(2);
  const auto from = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  const auto any_view = [&] {
    return View{from(-20, 20),
                {from(0, 4), from(1, 4)},
                {from(-12, 12), from(-3, 3)},
                from(0, 1) == 0 ? DType::U8 : DType::F32};
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const View a = any_view();
    const View b = any_view();
    ASSERT_TRUE(find({a, b}, {false, true}) || (a.bytes() & b.bytes()).none()) << trial;
  }
}

TEST(Overlap, BlocksOfOneMatrixAreToldApart) {
  const auto block = [](int64_t corner) {
    return View{corner / 4 * 7 + corner % 4, {2, 3}, {7, 1}};
  };
  for (int64_t pair = 0; pair < 256; ++pair) {
    const View a = block(pair / 16);
    const View b = block(pair % 16);
    EXPECT_EQ(find({a, b}, {true, true}).has_value(), (a.bytes() & b.bytes()).any()) << pair;
  }
}

TEST(Overlap, OnlyAWrittenTensorCounts) {
  const std::vector<View> views{{8, {1, 1}, {}}, {0, {3, 3}, {3, 1}}, {1, {1, 2}, {0, 1}}};
  EXPECT_FALSE(find(views, {false, false, false}));
  const Overlap found = find(views, {true, false, false}).value_or(Overlap{});
  EXPECT_EQ(found.written, 0);
  EXPECT_EQ(found.other, 1);
}

}  // namespace
}  // namespace fw::runtime
