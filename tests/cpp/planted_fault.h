// Breaks the compiler on purpose, for the tests of the tools that find faults. Only a build with
// FUSEWRIGHT_TESTS has it, as `_native.plant_fault`.
#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"

namespace fw::test {

// From now on, in this whole process, the stage negates the results of that op. A stage is a pass,
// or compiler::kFinalGraph, which leaves regions alone. An empty `op` removes the fault.
void plant_fault(std::string stage, std::string_view op);

// A passes::Observer.
void apply_planted_fault(graph::Graph& graph, std::string_view stage);

}  // namespace fw::test
