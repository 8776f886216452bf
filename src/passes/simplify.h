// Applies the built-in rules, folds constants, merges duplicates and drops what is unused, until
// nothing changes.
//
// Each node is simplified as it is added, and so is each node that a rule adds in turn. One walk
// therefore does nearly everything; another is needed only where a value has lost a use.
#pragma once

#include <string_view>
#include <vector>

#include "passes/journal.h"

namespace fw::passes {

void simplify(graph::Graph& graph, Journal& journal);

// The names of the rules and of the other steps, each of which can be disabled.
std::vector<std::string_view> simplifier_parts();

// Simplifies after a pass that leaves much to simplify. The work counts as that pass's, so it is
// not noted in the journal, and dead code always goes.
void tidy(graph::Graph& graph, const Journal& journal);

}  // namespace fw::passes
