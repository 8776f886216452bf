// Takes each check as a fact from there on: later sizes are simplified with it, and later checks
// that follow from it go.
//
//   %2 = check condition=[u <= 8] : opaque          %2 = check condition=[u <= 8] : opaque
//   %3 = check condition=[u != 9] : opaque    =>    %3 = iota : i64[u]
//   %4 = iota : i64[min(u, 16)]
#pragma once

#include "passes/journal.h"

namespace fw::passes {

void apply_facts(graph::Graph& graph, Journal& journal);

}  // namespace fw::passes
