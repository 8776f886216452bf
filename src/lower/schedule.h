// The kernels of a fusion plan, for whatever device.
#pragma once

#include <vector>

#include "lower/emitter.h"

namespace fw::lower {

// A buffer that passes data between launches.
struct Workspace {
  DType dtype = DType::U8;
  Expr elements;
};

// Kernels name the plan's buffers by their ids, and the workspaces by the ids that follow.
struct Schedule {
  std::vector<std::vector<Launch>> launches;  // for each step of the plan, one after another
  std::vector<Workspace> workspaces;
};

}  // namespace fw::lower
