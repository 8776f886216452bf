// A contraction's operand, as its blocks hold it.
//
// Usually that is one element to a lane. But if both operands of a matmul are bfloat16 or cast from
// 8 bits, a lane may hold a *word*: two or four consecutive steps of the depth, which one
// instruction multiplies and adds. Everything else then sees an ordinary matmul whose depth counts
// words.
#pragma once

#include <optional>

#include "lower/loops.h"
#include "target/target.h"

namespace fw::lower::cpu {

struct Words {
  kernel::Op dot = kernel::Op::DotPairs;
  Axis depth;              // in steps
  bool is_lifted = false;  // both operands are scaled: see subnormals.h

  [[nodiscard]] int steps() const {
    return dot == kernel::Op::DotPairs || dot == kernel::Op::DotFloats ? 2 : 4;
  }
};

// Null unless the CPU can multiply these two in words.
std::optional<Words> words_for(const Scalars& scalars, ScalarId a, ScalarId b, const Axis& depth,
                               const target::InstructionSet& cpu);

struct Operand {
  ScalarId element = 0;
  std::optional<Words> words;
  bool is_broadcast = false;  // in the tile

  // The point's coordinate along the depth counts words. Steps past the end are zeros.
  Value read(Emitter& kb, Point point) const;
};

// DotMixed wants the broadcast bytes unsigned, so they are read with this added to each word. The
// tile takes it off the sums again.
inline constexpr int64_t kByteOffsets = 0x80808080;

}  // namespace fw::lower::cpu
