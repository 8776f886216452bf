// The tokens of a padded batch that matter, as a selection (see rows.h) that the program finds when
// it runs. Tokens lie in a grid of [sequences, length], or of [length] if there is one sequence.
#pragma once

#include <optional>
#include <vector>

#include "passes/invariant_axes.h"
#include "passes/rows.h"

namespace fw::passes {

struct Tokens {
  sym::Expr sequences;
  sym::Expr length;

  [[nodiscard]] graph::Shape grid() const;
  // Where the token grid lies in a value that has it as its first axes, in either order.
  [[nodiscard]] std::optional<GridMap> leading(const graph::Shape& shape) const;
  // Where the grid lies in an attention's operand: sequences in its first axis, positions in
  // `axis`.
  [[nodiscard]] std::optional<GridMap> along(const graph::Shape& shape, int64_t axis) const;
};

// The next two functions return a mask of the tokens: bool[sequences, length].

// The tokens in whose row of `bools` some element is true. `invariant` has the invariant axes of
// `bools`.
graph::Value any_in_row(Rewriter& out, graph::Value bools, Axes invariant, const GridMap& map,
                        const Tokens& tokens);
// The keys that an attention's bias does not hide from every query. `map` is that of the keys.
graph::Value attended_keys(Rewriter& out, graph::Value bias, Axes invariant, const GridMap& map,
                           const Tokens& tokens);

class LiveRows {
 public:
  // A token is live if one of `masks` has it, or it is its sequence's first, so that no sequence is
  // empty. The `probes` are all zero, and are added to the count of rows only so that their index
  // checks run.
  LiveRows(Rewriter& out, Tokens tokens, const std::vector<graph::Value>& masks,
           const std::vector<graph::Value>& probes);

  [[nodiscard]] const Selection& selection() const { return selection_; }

  // Scatters a compact value back to its whole shape, with zeros in the rows that are not live, or
  // not in `mask`.
  graph::Value expand(graph::Value compact, const GridMap& map, const graph::Shape& shape,
                      std::optional<graph::Value> mask = {});
  // The compact form of an attention whose q, k and v are compact, and whose masks are whole.
  // `invariant` has the invariant axes of each of those.
  graph::Value attend(graph::Node attention, const std::vector<Axes>& invariant,
                      const GridMap& map);

 private:
  graph::Value packed_mask(graph::Value mask, Axes invariant, const GridMap& map);

  Rewriter& out_;
  Tokens tokens_;
  Selection selection_;
  graph::Value live_ = 0;       // bool[sequences, length]
  graph::Value row_ = 0;        // i64[sequences, length]: each live token's compact row
  graph::Value bounds_ = 0;     // i64[sequences + 1]: each sequence's first row, and the count
  graph::Value positions_ = 0;  // i64[sequences, length]: a sequence's live positions, then any
};

}  // namespace fw::passes
