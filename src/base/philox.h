// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (SC 2011).
#pragma once

#include <cstdint>

namespace fw {

// The first two of its four words, for a counter whose last two are 0. `Bits` is an unsigned 64-bit
// integer, or a kernel's vector of them; each word lies in the low half of one.
template <typename Bits>
Bits philox(Bits key, Bits counter, Bits zero) {
  constexpr int64_t kLow = 0xffffffff;
  Bits a = counter;
  Bits b = counter >> 32;
  Bits c = zero;
  Bits d = zero;
  for (int64_t round = 0; round < 10; ++round) {
    const Bits first = (a & kLow) * int64_t{0xd2511f53};
    const Bits second = (c & kLow) * int64_t{0xcd9e8d57};
    a = (second >> 32) ^ b ^ (key + (round * 0x9e3779b9));
    b = second;
    c = (first >> 32) ^ d ^ ((key >> 32) + (round * 0xbb67ae85));
    d = first;
  }
  return (a & kLow) | (b << 32);
}

}  // namespace fw
