// The graph passes, in order, and the loop that runs them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "passes/choose_arithmetic.h"
#include "passes/journal.h"
#include "passes/user_rules.h"

namespace fw::passes {

// This pass only brings siblings together. Fusion joins them, and that is what is counted.
inline constexpr std::string_view kFuseSiblings = "fuse_siblings";
// The next four are not passes, but are disabled like them.
// GEMV may keep its sums of E4M3 scaled down until the end.
inline constexpr std::string_view kShrinkSums = "shrink_sums";
// A schedule may use the target's matrix unit, and split floats into bfloat16 for it.
inline constexpr std::string_view kMatrixUnit = "matrix_unit";
// Fusion may overwrite a mutated input before all else has been computed.
inline constexpr std::string_view kUpdateInPlace = "update_in_place";
// Temporaries share arenas. Without that, the host allocates each.
inline constexpr std::string_view kReuseMemory = "reuse_memory";

// The names that a Journal may disable: optional passes, their parts, and the built-in rules.
std::vector<std::string> names();

// Sees the graph, and may change it, after the pass of that name.
using Observer = std::function<void(graph::Graph&, std::string_view pass)>;

struct Settings {
  std::vector<UserRule> rules;
  bool ignores_padding = false;  // see skip_padding.h
  Arithmetic arithmetic;
  Observer observer;
};

// Verifies the graph before the first pass and after each.
void run_pipeline(graph::Graph& graph, Journal& journal, const Settings& settings = {});

// Runs only the passes and rules with these names. Throws InvalidInput for an unknown one.
void run_only(graph::Graph& graph, const std::vector<std::string>& chosen);

}  // namespace fw::passes
