// Constant folding: computes, with the interpreter, what does not depend on the inputs.
//
//   %0 = constant data=[4] : f32[1]          %0 = constant data=[2] : f32[]
//   %1 = broadcast %0 : f32[n]         =>    %1 = reshape %0 : f32[1]
//   %2 = sqrt %1 : f32[n]                    %2 = broadcast %1 : f32[n]
//
// A value whose elements are all the same becomes such a splat, at any size. Any other must be
// small. Views and iotas cost nothing and stay, as does a node that would fail when it runs.
#pragma once

#include <optional>
#include <unordered_map>

#include "interp/tensor.h"
#include "passes/rewriter.h"

namespace fw::passes {

class ConstantFolder {
 public:
  // The constant that replaces the node, if there is one.
  std::optional<graph::Value> fold(const graph::Node& node, Rewriter& out) const;
  // Records what is known of a value. Call it for every node that is kept.
  void note(const graph::Graph& graph, graph::Value value);

 private:
  // What is known of each value. A tensor of rank 0 stands for a splat of the value's shape.
  std::unordered_map<graph::Value, interp::Tensor> known_;
};

}  // namespace fw::passes
