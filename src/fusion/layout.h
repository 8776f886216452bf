// The layouts of temporaries. Private to this folder.
//
// A temporary keeps the innermost axis of what it is computed from. So channels_last images stay so
// from kernel to kernel, and no kernel in between has to transpose them.
#pragma once

#include "fusion/draft.h"

namespace fw::fusion {

// Row-major, unless the value's source has another axis innermost.
graph::Strides strides_like_source(const Draft& draft, graph::Value value);

// The strides with which a group stores a value that it has in registers.
graph::Strides strides_at_home(const Draft& draft, const Group& group, const Element& element);

// The window's elements in another shape, if strides can express that.
std::optional<Window> reshaped(Window window, const graph::Shape& from, const graph::Shape& to);

}  // namespace fw::fusion
