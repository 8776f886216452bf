// The instructions of prelude.cuh.
//
// The fragments are laid out as the PTX manual says, under "Matrix Fragments for mma.m16n8k16 with
// floating point type" and "Warp-level matrix load instruction: ldmatrix".
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "block.h"
#include "device.h"

namespace fw::emulator {
namespace {

constexpr int kCopyBytes = 16;

void shuffle(Warp warp) {
  for (unsigned lane = 0; lane < kWarp; ++lane)
    *static_cast<uint64_t*>(warp[lane].result) = warp[lane ^ warp[lane].operands[1]].operands[0];
}

// Lanes 8m to 8m + 7 name the rows of matrix m. Each group of four lanes gets one row of it.
template <bool Transposed>
void load_matrices(Warp warp) {
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    std::array<uint16_t, 8> halves{};
    for (unsigned i = 0; i < halves.size(); ++i) {
      unsigned row = lane / 4;
      unsigned column = (lane % 4 * 2) + (i % 2);
      if (Transposed) std::swap(row, column);
      halves[i] = std::bit_cast<const uint16_t*>(warp[(i / 2 * 8) + row].operands[0])[column];
    }
    std::memcpy(warp[lane].result, halves.data(), sizeof halves);
  }
}

template <float (*Widen)(unsigned short)>
void multiply(Warp warp) {
  std::array<std::array<float, 16>, 16> a{};
  std::array<std::array<float, 8>, 16> b{};
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    const unsigned group = lane >> 2;
    const unsigned in_group = lane % 4;
    const auto element = [&](unsigned first_register, unsigned i) {
      return Widen(warp[lane].operands[first_register + (i / 2)] >> (i % 2 * 16));
    };
    for (unsigned i = 0; i < 8; ++i) {
      const unsigned row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][(in_group * 2) + (i & 1) + (i >= 4 ? 8 : 0)] = element(0, i);
    }
    for (unsigned i = 0; i < 4; ++i)
      b[(in_group * 2) + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(4, i);
  }
  for (unsigned lane = 0; lane < kWarp; ++lane) {
    for (unsigned i = 0; i < 4; ++i) {
      const unsigned row = (lane >> 2) + (i >= 2 ? 8 : 0);
      const unsigned column = (lane % 4 * 2) + (i & 1);
      float& sum = static_cast<float*>(warp[lane].result)[i];
      for (unsigned k = 0; k < 16; ++k) sum += a[row][k] * b[k][column];
    }
  }
}

}  // namespace
}  // namespace fw::emulator

using namespace fw::emulator;

void warp_barrier() {
  join_warp([](Warp) {}, nullptr, {});
}

unsigned long long emulated_shuffle(unsigned long long x, int distance) {
  require(distance > 0 && distance < static_cast<int>(kWarp), "a shuffle leaves its warp");
  uint64_t result = 0;
  join_warp(shuffle, &result, {x, static_cast<uint64_t>(distance)});
  return result;
}

float from_f16(unsigned short x) { return static_cast<float>(std::bit_cast<_Float16>(x)); }

unsigned short to_f16(float x) { return std::bit_cast<unsigned short>(static_cast<_Float16>(x)); }

float from_bf16(unsigned short x) { return std::bit_cast<float>(uint32_t{x} << 16); }

unsigned short to_bf16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void copy_start(char* to, const char* from, int bytes) {
  require_shared(to);
  require(std::bit_cast<uintptr_t>(from) % kCopyBytes == 0, "a copy's source is misaligned");
  require(bytes >= 0 && bytes <= kCopyBytes, "a copy has a bad size");
  std::memset(to, 0xff, kCopyBytes);
  lane().copies.open.emplace_back(
      [=] { std::fill(std::copy_n(from, bytes, to), to + kCopyBytes, 0); });
}

void copy_commit() { lane().copies.commit(); }

void emulated_copy_wait(int pending) { lane().copies.await(pending); }

void load_fragments(unsigned* to, const char* row) {
  require_shared(row);
  join_warp(load_matrices<false>, to, {std::bit_cast<uint64_t>(row)});
}

void load_transposed_fragments(unsigned* to, const char* row) {
  require_shared(row);
  join_warp(load_matrices<true>, to, {std::bit_cast<uint64_t>(row)});
}

void mma_f16(float* sums, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
             unsigned b1) {
  join_warp(multiply<from_f16>, sums, {a0, a1, a2, a3, b0, b1});
}

void mma_bf16(float* sums, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0,
              unsigned b1) {
  join_warp(multiply<from_bf16>, sums, {a0, a1, a2, a3, b0, b1});
}
