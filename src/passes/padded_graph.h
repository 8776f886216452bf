// What a graph shows of a padded batch: its masked attentions, and the ops that read only some of
// its tokens. See skip_padding.h.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "passes/demand.h"
#include "passes/live_rows.h"

namespace fw::passes {

// A node that needs only some tokens of the operands in `reads`.
struct TokenReader {
  Reads reads;
  // Makes the mask of those tokens, given a way to get values of the graph early.
  using Early = std::function<graph::Value(graph::Value)>;
  std::function<graph::Value(Rewriter&, const Early&)> needs;
};

class PaddedGraph {
 public:
  explicit PaddedGraph(const graph::Graph& graph);

  // The token grid of the first attention whose bias may hide padding. If it is null, no other
  // method may be called.
  [[nodiscard]] const std::optional<Tokens>& tokens() const { return tokens_; }
  [[nodiscard]] Axes invariant(graph::Value value) const { return invariant_[value]; }

  // Whether the node is an attention with masks that are known ahead of the layers.
  [[nodiscard]] bool is_masked(graph::Value value) const;
  // Whether the value is computed from such an attention.
  [[nodiscard]] bool follows_mask(graph::Value value) const { return follows_mask_[value]; }

  // Whether an attention whose result has the tokens here can be ragged.
  [[nodiscard]] bool can_be_ragged(graph::Value value, const GridMap& map) const;
  // Whether a ragged attention is self-attention: its queries and values come from the same rows.
  // If not, the keys that it hides say nothing of its own result.
  [[nodiscard]] bool attends_to_itself(graph::Value attention, const GridMap& map) const;
  // A masked attention as a reader of the keys that its mask lets through.
  [[nodiscard]] TokenReader keys_of(graph::Value attention) const;
  [[nodiscard]] std::optional<TokenReader> as_reader(graph::Value value) const;

  // For each look-up by indices that are known ahead, an i64 zero that checks them all.
  [[nodiscard]] std::vector<graph::Value> probes(Rewriter& out,
                                                 const TokenReader::Early& early) const;

 private:
  [[nodiscard]] bool is_ahead(graph::Value value) const {
    return early_[value] && !follows_mask_[value];
  }
  [[nodiscard]] std::set<graph::Value> sources_of(graph::Value value, const GridMap& map) const;
  [[nodiscard]] bool indices_are_ahead(const graph::Node& gather) const;
  [[nodiscard]] std::optional<Tokens> tokens_of(const graph::Node& attention) const;
  [[nodiscard]] std::optional<GridMap> tokens_in(graph::Value value) const;
  [[nodiscard]] std::optional<TokenReader> weighing(const graph::Node& node, size_t rows,
                                                    size_t weights) const;
  [[nodiscard]] std::optional<TokenReader> looking_up(const graph::Node& node) const;

  const graph::Graph& graph_;
  KnownEarly early_;
  std::vector<Axes> invariant_;
  std::vector<bool> follows_mask_;
  std::vector<bool> is_only_summed_;
  std::optional<Tokens> tokens_;
};

}  // namespace fw::passes
