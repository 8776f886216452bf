// The primitives of the graph IR, and what passes may ask about them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace fw::graph {

enum class Op : std::uint8_t {
#define FW_OP(name, ...) name,
#include "graph/ops.inc"
#undef FW_OP
};

enum class OpKind : std::uint8_t {
  Source,
  Elementwise,
  Math,  // elementwise too, but costly and exact only to a few ULP
  View,
  Concat,
  Gather,
  Reduction,
  Rotation,  // mixes neighbouring elements of a row
  Matmul,
  Attention,
  Convolution,
  Irregular,  // its elements come in an order of its own, so the result is always in memory
  Effect,     // about sizes
  Call,       // of the host, or of a region
  Result,
};

OpKind kind(Op op);
std::string_view to_string(Op op);
std::optional<Op> parse_op(std::string_view text);

inline bool is_elementwise(Op op) {
  return kind(op) == OpKind::Elementwise || kind(op) == OpKind::Math;
}

// Max and Min are not: of two zeros, they give the first.
inline bool is_commutative(Op op) {
  return op == Op::Add || op == Op::Mul || op == Op::And || op == Op::Or || op == Op::Xor ||
         op == Op::Equal || op == Op::NotEqual;
}

// The elementwise op with which a reduction takes in one more element.
inline Op step_of(Op reduction) {
  if (reduction == Op::Sum) return Op::Add;
  if (reduction == Op::Prod) return Op::Mul;
  return reduction == Op::ReduceMax ? Op::Max : Op::Min;
}

// Whether it is there for what it does, and has no tensor for other ops to read.
inline bool is_statement(Op op) { return kind(op) == OpKind::Effect || kind(op) == OpKind::Call; }

}  // namespace fw::graph
