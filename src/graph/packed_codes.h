// `packed_matmul`: float32 rows times a weight of 4 to 8 bits that has a scale and an offset for
// each *group* of 16, 32 or 64 steps of the depth. Its operands are
//
//   x         f32[m, k]
//   words     i32[k / 32 * bits, n]    the weight's unsigned codes
//   scales    f32[groups, n]           an element is its code times the scale, less the offset
//   offsets   f32[groups, n]
//   experts   i64[m]                   optional
//
// With `experts`, the weight is a stack with one more axis in front, and each row meets the matrix
// that it names there. An integer out of that range is clamped to it.
//
// Each group of a row of x is first rounded to int8 codes, of which the largest is 127. If the
// attribute `number` is 1, the group is multiplied by Sylvester's Hadamard matrix before that. A
// row that is not finite gives NaN.
//
// A *chunk* of 32 steps takes `bits` words. Byte i of its *quad* j is the code of step 4j + i:
//
//   4 bits   the quads share words 0 to 3, the even ones in the low nibbles
//   5 bits   likewise, and bit j of each byte of word 4 is the fifth
//   6 bits   likewise, and words 4 and 5 hold the highest two bits of four quads each
//   8 bits   word j is quad j
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace fw::graph {

inline constexpr size_t kCodeWords = 1;
inline constexpr size_t kGroupScales = 2;
inline constexpr size_t kGroupOffsets = 3;
inline constexpr size_t kRowExperts = 4;

constexpr bool has_experts(size_t operands) { return operands > kRowExperts; }

inline constexpr int kStepsPerCodeChunk = 32;
inline constexpr int kQuadsPerChunk = 8;
inline constexpr int kLargestInputCode = 127;

// Some bits of each code of a quad: `(word >> shift & mask) << position`, in each byte.
struct BitField {
  int word = 0;
  int shift = 0;
  int bits = 0;
  int position = 0;

  [[nodiscard]] int64_t mask() const { return ((1 << bits) - 1) * int64_t{0x01010101}; }
};

inline std::vector<BitField> fields_of_quad(int bits, int quad) {
  if (bits == 8) return {{quad, 0, 8, 0}};
  std::vector<BitField> fields = {{quad / 2, quad % 2 * 4, 4, 0}};
  if (const int high = bits - 4; high > 0)
    fields.push_back({4 + (quad * high / 8), quad * high % 8, high, 4});
  return fields;
}

}  // namespace fw::graph
