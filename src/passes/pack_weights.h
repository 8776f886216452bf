// Prepacks a frozen weight in the layout that the GEMM microkernel streams: panels of 16 of the
// product's columns, each of which runs through the whole depth. The matmul reads a view of those.
//
//   %t = permute %w axes=[1, 0]            %p = copy ... text="kept" : f32[2, 64, 16]
//   %y = matmul %x, %t : f32[n, 32]   =>   %0 = permute %p axes=[1, 0, 2]
//                                          %t = reshape %0 : f32[64, 32]
//                                          %y = matmul %x, %t : f32[n, 32]
//
// A look-up reads that view too, so an embedding that is also the output layer is stored once. A
// weight with any other use stays as it is. One whose values all fit in 16 bits is kept so.
//
// An int8 weight is packed if it multiplies 8-bit rows. Each lane of its panels then holds four
// steps.
#pragma once

#include <string_view>

#include "graph/builder.h"
#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kPackWeights = "pack_weights";
inline constexpr std::string_view kNarrowWeights = "narrow_weights";

using graph::kPackedWidth;

inline bool is_packable(DType dtype) { return compute_type(dtype) == DType::F32; }

// The matrix [depth, columns] that the panels [columns / 16, depth, 16] hold.
graph::Value view_of_panels(graph::Builder& out, graph::Value panels);

// The same [depth, columns] matrix, as a view of panels whose dtype is `stored`. Those of integers
// are in the VNNI layout, so the depth must fill whole words.
graph::Value in_panels(graph::Builder& out, graph::Value matrix, DType stored);

void pack_weights(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
