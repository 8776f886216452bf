// The graph passes, in order, and the loop that runs them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "passes/journal.h"
#include "passes/user_rules.h"

namespace fw::passes {

// This pass only brings siblings together. Fusion joins them, and that is what is counted.
inline constexpr std::string_view kFuseSiblings = "fuse_siblings";
// No pass, but it is disabled like one: a schedule may keep sums of e4m3 smaller than they are.
inline constexpr std::string_view kShrinkSums = "shrink_sums";
// Likewise: a schedule may use the target's matrix unit, and split floats into pieces for it.
inline constexpr std::string_view kMatrixUnit = "matrix_unit";
// Likewise: fusion may overwrite a mutated input before all else has been computed.
inline constexpr std::string_view kUpdateInPlace = "update_in_place";
// Likewise: temporaries share arenas. Without that, the host allocates each.
inline constexpr std::string_view kReuseMemory = "reuse_memory";

// Those of the passes and of the built-in rules, which a Journal may disable.
std::vector<std::string> names();

// Verifies the graph before the first pass and after each.
void run_pipeline(graph::Graph& graph, Journal& journal, const std::vector<UserRule>& rules = {},
                  bool ignores_padding = false);

// Runs only the passes and rules with these names. Throws InvalidInput for an unknown one.
void run_only(graph::Graph& graph, const std::vector<std::string>& chosen);

}  // namespace fw::passes
