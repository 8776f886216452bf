// Chooses the primitives that compute a convolution:
//
//   1 x 1 filters, or one window that covers the image   a matmul (GEMM)
//   one or two filters in a group, as in depthwise       a sum over `windows`
//   any other                                            the `convolve` primitive
//
// passes/channels_last.h may later replace a `convolve` whose filters are frozen.
#pragma once

#include <vector>

#include "graph/builder.h"

namespace fw::graph {

// The operands and the result are those of Builder::convolve, except that a sum over windows is
// left in the compute type.
//
// With `may_flatten_images`, images of one window each become the rows of one matmul. That is for
// an `x` whose channels and pixels are contiguous, since any other would be copied.
Value add_convolution(Builder& builder, Value x, Value w, const std::vector<Sliding>& slidings,
                      const Shape& extents, bool may_flatten_images);

}  // namespace fw::graph
