// The rules for views whose attributes have to be worked out.
#pragma once

#include "passes/rules.h"

namespace fw::passes {

bool moves_only_ones(const Match& permute);
bool takes_all(const Match& slice);

// Each of these composes two views of one kind into one.
std::optional<graph::Value> join_permutes(const graph::Node& root, Rewriter& out);
std::optional<graph::Value> join_broadcasts(const graph::Node& root, Rewriter& out);
std::optional<graph::Value> join_slices(const graph::Node& root, Rewriter& out);

// permute(reshape(x)) => reshape(permute(x)), if the reshape only adds or drops axes of size 1.
std::optional<graph::Value> permute_first(const graph::Node& root, Rewriter& out);
// reshape(broadcast(x)) => broadcast(reshape(x)), unless an axis would be broadcast only in part.
std::optional<graph::Value> broadcast_last(const graph::Node& root, Rewriter& out);

// op(reshape(x), ...) => reshape(op(x, ...)), if the other operands come in x's shape for free.
std::optional<graph::Value> reshape_last(const graph::Node& root, Rewriter& out);

}  // namespace fw::passes
