// Turns a convolution into an NHWC GEMM of pixels by filters. Filters lie across the lanes, so a
// small image leaves none idle. If they are frozen, pack_weights then packs them. Others are packed
// on every call, which takes many pixels to repay.
//
//   convolve(x, w)   =>   permute(matmul(windows(pad(permute(x))), permute(w)))
//
// The permutes are free: a kernel stores its result in the order of its own loops, so the channels
// stay innermost from layer to layer. With 3 x 3 filters, a `winograd` may take the matmul's place.
#pragma once

#include <string_view>

#include "passes/journal.h"

namespace fw::passes {

inline constexpr std::string_view kChannelsLast = "channels_last";
inline constexpr std::string_view kWinograd = "winograd";

void channels_last(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
