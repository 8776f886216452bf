// Finds attention that is written out, and puts the primitive in its place.
//
//   %s = matmul %q, %kt                     %k = permute %kt
//   %t = ... scale, add, mask %s ...   =>   %y = attention %q, %k, %v, %scale, %bias, %gate
//   %p = ... softmax of %t ...
//   %y = matmul %p, %v
//
// Scales, biases and masks may come in any order. The scores must have no other use.
#pragma once

#include "passes/journal.h"

namespace fw::passes {

void fuse_attention(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
