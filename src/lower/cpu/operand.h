// A GEMM operand, as its packed blocks hold it.
//
// Usually that is one element to a lane. But if both operands are bfloat16, int16 or cast from 8
// bits, they may take the *VNNI layout*: a lane holds a 32-bit *word* of two or four consecutive
// steps of the depth, which one dot-product instruction multiplies and adds. Everything else then
// sees an ordinary matmul whose depth counts words.
#pragma once

#include <optional>
#include <string>

#include "lower/loops.h"
#include "target/target.h"

namespace fw::lower::cpu {

struct VnniLayout {
  kernel::Op dot = kernel::Op::DotPairs;
  Axis depth;              // in steps
  bool is_lifted = false;  // both operands are scaled: see subnormals.h

  [[nodiscard]] int steps() const {
    return dot == kernel::Op::DotPairs || dot == kernel::Op::DotFloats ? 2 : 4;
  }
};

// Null unless the CPU has a dot-product instruction for these two operands.
std::optional<VnniLayout> vnni_layout_for(const Scalars& scalars, ScalarId a, ScalarId b,
                                          const Axis& depth, DType sums,
                                          const target::InstructionSet& cpu);

// Whether the operand is integers in memory, and each word's steps lie side by side there.
bool has_words(const Scalars& scalars, ScalarId element, const VnniLayout& vnni);

// What is multiplied, as a report names it.
std::string arithmetic_name(const std::optional<VnniLayout>& vnni, DType sums);

struct Operand {
  ScalarId element = 0;
  std::optional<VnniLayout> vnni;
  bool is_broadcast = false;  // by the microkernel

  [[nodiscard]] DType lane_type(const Scalars& scalars) const {
    return vnni && vnni->dot != kernel::Op::DotFloats
               ? DType::I32
               : compute_type(scalars.node(element).type.dtype);
  }
  // The point's coordinate along the depth counts words. Steps past the end are zeros.
  Value read(Emitter& kb, Point point) const;
};

// VNNI's vpdpbusd wants the broadcast bytes unsigned, so they are read with this added to each
// word. The microkernel takes it off the sums again.
inline constexpr int64_t kByteOffsets = 0x80808080;

}  // namespace fw::lower::cpu
