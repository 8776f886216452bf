// Moves each check up to where the last of its symbols gets its value. There it interrupts no run
// of kernels, and it comes before everything that could rely on it.
//
//   %1 = bind %k binds=[u] : opaque                 %1 = bind %k binds=[u] : opaque
//   %2 = iota : i64[u]                        =>    %2 = check condition=[u <= 8] : opaque
//   %3 = check condition=[u <= 8] : opaque          %3 = iota : i64[u]
#pragma once

#include "passes/journal.h"

namespace fw::passes {

void hoist_checks(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
