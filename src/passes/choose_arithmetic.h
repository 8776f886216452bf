// Chooses each float contraction's arithmetic, given the precision that the user asks for.
//
// Below the highest, a matmul, a convolution or an attention is marked with the bits that it must
// keep. A matmul that is large enough also gets its operands in 16-bit block fixed point
// (graph/fixed_point.h), which x86 multiplies about twice as fast as float32:
//
//                             %qx, %sx, %lx = ...   one kernel for all the readers of %x
//   %y = matmul %x, %w   =>   %qw, %sw = ...        ahead and in panels, if %w is frozen
//                             %y = matmul %x, %w, %qx, %sx, %qw, %sw, %lx number=11
#pragma once

#include <cstdint>
#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kFixedPoint = "fixed_point";

// As torch.set_float32_matmul_precision names them.
enum class Precision : std::uint8_t { Highest, High, Medium };

// Throws InvalidInput for any other name.
Precision precision_named(std::string_view name);

struct Arithmetic {
  Precision precision = Precision::Highest;
  // These two are the target's. What is computed ahead never depends on them, since all the targets
  // in a file share that.
  bool has_int16_dot = true;
  bool has_matrix_unit = false;
};

void choose_arithmetic(graph::Graph& graph, Journal& journal, const Arithmetic& arithmetic);

}  // namespace fw::passes
