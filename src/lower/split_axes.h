// Undoes the reshapes that merged axes. An index such as `i / 2` or `i % 2` defeats vectors, but
// with `i` split into `2 * outer + inner`, it is just `outer` or `inner`.
#pragma once

#include <vector>

#include "lower/scalars.h"

namespace fw::lower {

// Rewrites the scalars in terms of the axes that it returns.
std::vector<fusion::Axis> split_axes(Scalars& scalars, std::vector<fusion::Axis> axes);

}  // namespace fw::lower
