// A matmul that may be less exact than its dtype, and its operands in block fixed point.
//
// Its attribute `number` gives the bits of the operands' significands that its products must keep,
// or 0 for all. It may then have five more operands, from which a back end may take any result:
//
//   codes   i16[..., lines, groups * length]   the left operand's rows, and zeros after them
//   steps   f32[..., lines, groups]            an element is about its code times its step's size
//   codes, steps                               likewise for the right operand's columns
//   least   f32[..., lines, groups]            the least size of the left rows' spikes, or NaN
//
// A *spike* is an element that dwarfs the others of its group, as in LLM.int8(). It is left out, so
// that they get a fine step: its code is 0, and its products are to be taken from the floats.
//
// No group's codes have a Euclidean norm above kLargestCodeNorm, so by Cauchy-Schwarz no sum of
// their products overflows an int32. A step is NaN if its group has no such form. If the left codes
// have no lines, the matmul is to do without any of these.
//
// A negative step is a warning. On the left, many of the group's elements are lost beside several
// large ones; on the right, it has several elements near zero. Where both meet, a result may
// consist of the lost elements alone.
#pragma once

#include <cstddef>

namespace fw::graph {

inline constexpr size_t kLeftCodes = 2;
inline constexpr size_t kRightCodes = 4;
inline constexpr size_t kLeastSpikes = 6;
inline constexpr size_t kFixedPointOperands = 7;

inline constexpr int kMostSpikes = 7;  // in a group
inline constexpr double kLargestCodeNorm = 46000;

// Of TensorFloat-32 and of bfloat16, the leading one included.
inline constexpr int kTf32Bits = 11;
inline constexpr int kBfloat16Bits = 8;

}  // namespace fw::graph
