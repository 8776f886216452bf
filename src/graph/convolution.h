// Chooses the primitives that compute a convolution:
//
//   1 x 1 filters, or one window that covers the image   a matmul (GEMM)
//   one or two filters in a group                        a sum over `windows`
//   depthwise over many channels, or any other           the `convolve` primitive
//
// passes/channels_last.h may later replace a `convolve` by a matmul or a `winograd`.
#pragma once

#include <vector>

#include "graph/builder.h"

namespace fw::graph {

// Whether filters of this shape each see one channel, of enough channels to fill vectors.
bool is_depthwise(const Shape& filters, const std::vector<Sliding>& slidings);

// The operands and the result are those of Builder::convolve, except that a sum over windows is
// left in the compute type.
//
// With `may_flatten_images`, images of one window each become the rows of one matmul. That is for
// an `x` whose channels and pixels are contiguous, since any other would be copied.
Value add_convolution(Builder& builder, Value x, Value w, const std::vector<Sliding>& slidings,
                      const Shape& extents, bool may_flatten_images);

// The gradient of the filters, [group, filter, channel, tap...], from that of the result. It is one
// matmul over all the pixels of all images, except with few filters. It may be in the compute type.
Value add_filter_gradient(Builder& builder, Value x, Value gradient,
                          const std::vector<Sliding>& slidings, const Shape& taps);

}  // namespace fw::graph
