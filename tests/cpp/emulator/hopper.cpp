// The instructions of hopper.cuh, and the driver's function that makes their tensor maps.
//
// The layouts are those of the PTX manual, under "Tensor Swizzling Modes", "Shared Memory Matrix
// Layout" and "Register Fragments and Shared Memory Matrix Layouts" for wgmma.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <utility>

#include "block.h"
#include "device.h"

namespace fw::emulator {
namespace {

constexpr int kRank = 4;
using Corner = std::array<int, kRank>;

char* swizzled(int64_t address, int64_t row_bytes) {
  return shared_memory + (address ^ (address / 128 % (row_bytes / 16) * 16));
}

struct Map {
  char* start;
  int64_t element_bytes;
  std::array<int64_t, kRank> extents;
  std::array<int64_t, kRank> strides;
  int64_t row_bytes;
  int64_t rows;

  [[nodiscard]] int64_t box_bytes() const { return rows * row_bytes; }
  void require_box(const char* box) const { require_shared(box, box_bytes(), 8 * row_bytes); }

  // Gives each element's place in shared memory, and in the tensor if it is inside.
  void visit(char* box, Corner corner, const std::function<void(char*, char*)>& copy) const {
    for (int64_t byte = 0; byte < box_bytes(); byte += element_bytes) {
      const std::array<int64_t, kRank> index = {corner[0] + (byte % row_bytes / element_bytes),
                                                corner[1] + (byte / row_bytes), corner[2],
                                                corner[3]};
      int64_t offset = 0;
      bool is_inside = true;
      for (int axis = 0; axis < kRank; ++axis) {
        is_inside &= index[axis] >= 0 && index[axis] < extents[axis];
        offset += index[axis] * strides[axis];
      }
      copy(swizzled(shared_address(box) + byte, row_bytes), is_inside ? start + offset : nullptr);
    }
  }
};

Map map_at(const char* address) {
  Map map{};
  std::memcpy(&map, address, sizeof map);
  return map;
}

struct Mbarrier {
  int arrivals = 0;
  int missing = 0;
  int64_t bytes = 0;  // that are expected
  int phase = 0;
  Background loads;

  void settle() {
    require(missing >= 0, "an mbarrier has too many arrivals");
    if (missing > 0 || bytes != 0) return;
    ++phase;
    missing = arrivals;
  }
};

std::map<const char*, Mbarrier>& mbarriers() {
  static auto* const all = new std::map<const char*, Mbarrier>;
  return *all;
}

Mbarrier& mbarrier_at(const char* address) {
  require(*address == 0, "an mbarrier has not been initialized");
  return mbarriers().at(address);
}

float from_e4m3(uint8_t x) {
  const int exponent = x >> 3 & 15;
  const float fraction = static_cast<float>(x & 7) + (exponent > 0 ? 8.0F : 0.0F);
  const float magnitude =
      (x & 0x7f) == 0x7f ? NAN : std::ldexp(fraction, std::max(exponent, 1) - 10);
  return (x & 0x80) != 0 ? -magnitude : magnitude;
}

// A factor of a wgmma.
struct Matrix {
  std::string type;
  uint64_t descriptor;
  bool is_transposed;

  [[nodiscard]] int size() const { return type.ends_with("16") ? 2 : 1; }

  // The whole depth of each of these lines.
  [[nodiscard]] std::vector<float> lines(int first, int count) const {
    const auto field = [&](int shift) {
      return static_cast<int64_t>(descriptor >> shift & 0x3fff) * 16;
    };
    const auto [start, leading, stride] = std::array{field(0), field(16), field(32)};
    require(descriptor >> 62 != 0, "only swizzled matrices are emulated");
    const int64_t row_bytes = 256 >> (descriptor >> 62);
    std::vector<float> values;
    for (int64_t line = first; line < first + count; ++line) {
      for (int64_t step = 0; step < 32 / size(); ++step) {
        const int64_t row = is_transposed ? step : line;
        const int64_t byte = (is_transposed ? line : step) * size();
        const int64_t offset = (row / 8 * stride) + (row % 8 * row_bytes) +
                               (byte / row_bytes * leading) + (byte % row_bytes);
        values.push_back(read(swizzled(start + offset, row_bytes)));
      }
    }
    return values;
  }

  [[nodiscard]] float read(const char* place) const {
    require_shared(place, size(), size());
    uint16_t bits = 0;
    std::memcpy(&bits, place, size());
    switch (type[0]) {
      case 'f': return from_f16(bits);
      case 'b': return from_bf16(bits);
      case 's': return static_cast<int8_t>(bits);
      default: return type[1] == '4' ? from_e4m3(bits) : from_f16(bits << 8);
    }
  }
};

// It keeps all the bits of a sum of FP8 products, which a GPU does not.
struct Wgmma {
  int columns;
  Matrix left;
  Matrix right;
  bool adds;
  int first_row;

  template <typename Sum>
  void run(const std::array<void*, kWarp>& sums) const {
    const std::vector<float> a = left.lines(first_row, 16);
    const std::vector<float> b = right.lines(0, columns);
    const size_t depth = 32 / left.size();
    for (size_t lane = 0; lane < kWarp; ++lane) {
      for (int i = 0; i < columns / 2; ++i) {
        const size_t row = (lane / 4) + (i % 4 >= 2 ? 8 : 0);
        const size_t column = (i / 4 * 8) + (lane % 4 * 2) + (i % 2);
        Sum& sum = static_cast<Sum*>(sums[lane])[i];
        if (!adds) sum = 0;
        for (size_t k = 0; k < depth; ++k)
          sum += static_cast<Sum>(a[(row * depth) + k] * b[(column * depth) + k]);
      }
    }
  }
};

void start_wgmma(Warp warp) {
  std::array<void*, kWarp> sums{};
  std::ranges::transform(warp, sums.begin(), &Lane::result);
  const auto [form, left, right, adds, transposes, first_row] = warp[0].operands;
  std::istringstream text(std::bit_cast<const char*>(form));
  std::array<std::string, 4> parts;  // m64n128k16, f32, f16, f16
  for (std::string& part : parts) std::getline(text, part, '.');
  const Wgmma wgmma{std::stoi(parts[0].substr(4)),
                    {parts[2], left, (transposes & 1) != 0},
                    {parts[3], right, (transposes & 2) != 0},
                    adds != 0,
                    static_cast<int>(first_row)};
  warp[0].products.open.emplace_back([=, is_float = parts[1] == "f32"] {
    is_float ? wgmma.run<float>(sums) : wgmma.run<int>(sums);
  });
}

}  // namespace
}  // namespace fw::emulator

using namespace fw::emulator;

extern "C" int cuTensorMapEncodeTiled(void* encoded, int type, unsigned rank, char* start,
                                      const int64_t* extents, const int64_t* strides,
                                      const unsigned* box, const unsigned* /*steps*/,
                                      int /*interleave*/, int swizzle, int /*l2*/, int /*fill*/) {
  const int64_t size = type == 4 ? 8 : 1 << type;
  Map map{start, size, {}, {size}, box[0] * size, box[1]};
  std::copy_n(extents, kRank, map.extents.begin());
  std::copy_n(strides, kRank - 1, map.strides.begin() + 1);
  require(rank == kRank && box[2] * box[3] == 1 && swizzle > 0 && map.row_bytes == 16 << swizzle,
          "only swizzled boxes of two axes are emulated");
  require(std::bit_cast<uintptr_t>(start) % 16 == 0 && map.rows <= 256 &&
              std::ranges::min(map.extents) > 0 &&
              std::all_of(strides, strides + kRank - 1, [](int64_t x) { return x % 16 == 0; }),
          "a tensor map is malformed");
  std::memcpy(encoded, &map, sizeof map);
  return 0;
}

unsigned shared_address(const char* place) { return place - shared_memory; }

void mbarrier_init(char* mbarrier, int arrivals) {
  require_shared(mbarrier, 8, 8);
  *mbarrier = 0;
  mbarriers()[mbarrier] = {arrivals, arrivals};
}

void mbarrier_arrive(char* mbarrier) { mbarrier_expect(mbarrier, 0); }

void mbarrier_expect(char* mbarrier, int bytes) {
  Mbarrier& own = mbarrier_at(mbarrier);
  own.bytes += bytes;
  --own.missing;
  own.settle();
}

void mbarrier_wait(char* mbarrier, int parity) {
  Mbarrier& own = mbarrier_at(mbarrier);
  wait_until([&] {
    if (own.phase % 2 == parity) own.loads.await(0);
    return own.phase % 2 != parity;
  });
}

void tma_load(char* to, char* mbarrier, const char* map, int x, int y, int z, int w) {
  const Map from = map_at(map);
  Mbarrier& own = mbarrier_at(mbarrier);
  from.require_box(to);
  std::memset(to, 0xff, from.box_bytes());
  own.loads.open.emplace_back([=, &own] {
    from.visit(to, {x, y, z, w}, [&](char* shared, const char* global) {
      global != nullptr ? std::memcpy(shared, global, from.element_bytes)
                        : std::memset(shared, 0, from.element_bytes);
    });
    own.bytes -= from.box_bytes();
    own.settle();
  });
  own.loads.commit();
}

void tma_store(char* from, const char* map, int x, int y, int z, int w) {
  const Map to = map_at(map);
  to.require_box(from);
  lane().stores.open.emplace_back([=] {
    to.visit(from, {x, y, z, w}, [&](const char* shared, char* global) {
      if (global != nullptr) std::memcpy(global, shared, to.element_bytes);
    });
  });
}

void tma_wait() {
  lane().stores.commit();
  lane().stores.await(0);
}

void emulated_wgmma(const char* form, void* sums, unsigned long long left, unsigned long long right,
                    bool adds, int left_is_transposed, int right_is_transposed) {
  join_warp(start_wgmma, sums,
            {std::bit_cast<uint64_t>(form), left, right, adds ? 1U : 0U,
             static_cast<uint64_t>(left_is_transposed + (2 * right_is_transposed)),
             uint64_t{threadIdx.x} / kWarp % 4 * 16});
}

void wgmma_commit() {
  join_warp([](Warp warp) { warp[0].products.commit(); }, nullptr, {});
}

void emulated_wgmma_wait(int pending) {
  join_warp([](Warp warp) { warp[0].products.await(static_cast<int>(warp[0].operands[0])); },
            nullptr, {static_cast<uint64_t>(pending)});
}
