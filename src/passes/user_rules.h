// Rules that users write as two functions, a pattern and its replacement.
//
// Primitives depend on ranks, sizes and dtypes, and a function does not. So a rule is matched
// twice. A *sketch*, its pattern on some example, is matched loosely, and suggests values for its
// variables. The host then traces the pattern for those very types. If that is what the graph
// computes, up to reshapes, the replacement is traced too, and takes its place.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "passes/journal.h"

namespace fw::passes {

// Each graph has one input for each variable, and one output. In a replacement, a copy whose text
// is "tail" stands for the elementwise ops that follow the pattern.
struct UserRule {
  // Returns null if the rule does not apply to variables of these types.
  using Tracer = std::function<std::optional<graph::Graph>(const std::vector<graph::Type>&)>;

  std::string name;
  std::vector<graph::Graph> sketches;
  Tracer pattern;
  Tracer replacement;
};

// Applies the rules until none matches, and simplifies after each round. Where matches overlap, the
// earlier rule wins. Throws InvalidInput, naming the rules, if that never ends.
void apply_user_rules(graph::Graph& graph, const std::vector<UserRule>& rules, Journal& journal);

}  // namespace fw::passes
