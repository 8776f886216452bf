// Common subexpression elimination. Inputs and calls are never the same as another. When two binds
// merge, the first one's symbol takes the place of the second's.
//
//   %1 = exp %x : f32[n]                %1 = exp %x : f32[n]
//   %2 = exp %x : f32[n]          =>    %2 = add %1, %1 : f32[n]
//   %3 = add %1, %2 : f32[n]
#pragma once

#include <optional>
#include <unordered_map>

#include "passes/rewriter.h"

namespace fw::passes {

class DuplicateMerger {
 public:
  // An earlier value that is the same as the node, if there is one.
  std::optional<graph::Value> merge(const graph::Node& node, Rewriter& out) const;
  // Records a value for later merges. Call it for every node that is kept.
  void note(const graph::Graph& graph, graph::Value value);

 private:
  std::unordered_multimap<size_t, graph::Value> seen_;  // by hash
};

}  // namespace fw::passes
