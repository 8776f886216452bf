// A backward demand analysis: which values are needed only in some rows (see rows.h). Compactor
// then computes only those rows.
#pragma once

#include <functional>
#include <optional>
#include <unordered_set>
#include <vector>

#include "passes/rows.h"

namespace fw::passes {

// The selected rows of one value.
struct RowDemand {
  size_t selection = 0;  // which of the pass's selections
  GridMap map;

  bool operator==(const RowDemand&) const = default;
};

// For each operand of a node, the rows that the node reads, or null if it reads the whole operand.
using Reads = std::vector<std::optional<RowDemand>>;

Reads as_reads(const OperandGrids& maps, size_t selection);

// Whether `count` of `extent` rows are so few that computing them apart is worth it.
bool are_few(sym::Expr count, sym::Expr extent);

// Whether the graph's ranks leave room for the axes that compact forms add.
bool has_room_for_rows(const graph::Graph& graph);

// The demand on every value, found in one walk back from the outputs. A value is *compact* if all
// its readers want the same rows, and those can be computed apart. Any other value is whole.
class Demand {
 public:
  // The rows of each operand that a node reads to compute these rows of its result, or null if it
  // cannot compute them apart.
  using ForRows = std::function<std::optional<Reads>(graph::Value, const RowDemand&)>;
  // The rows of each operand that a node reads to compute its whole result. An empty list means
  // that every operand is read whole.
  using ForWhole = std::function<Reads(graph::Value)>;

  // `outputs` has the rows that are wanted of each of the graph's outputs.
  Demand(const graph::Graph& graph, const ForRows& for_rows, const ForWhole& for_whole,
         const Reads& outputs = {});

  // Null unless the value is compact.
  [[nodiscard]] const std::optional<RowDemand>& rows(graph::Value value) const {
    return rows_[value];
  }
  [[nodiscard]] const Reads& reads(graph::Value value) const { return reads_[value]; }

  // For each value, whether it is compact and is a `source` or computed from a compact one.
  [[nodiscard]] std::vector<bool> downstream_of(
      const std::function<bool(graph::Value)>& source) const;

 private:
  const graph::Graph* graph_;
  std::vector<std::optional<RowDemand>> rows_;
  std::vector<Reads> reads_;
};

// Adds compact forms beside the whole values, as a Rewriter passes the nodes.
class Compactor {
 public:
  Compactor(Rewriter& out, const Demand& demand);

  // A copy of `node` in which each operand that is read by rows is replaced by its compact form.
  graph::Node with_compact_operands(graph::Value original, graph::Node node,
                                    const Selection& selection);
  void set(graph::Value original, graph::Value compact) { compact_[original] = compact; }
  graph::Value get(graph::Value original, const Selection& selection, const GridMap& map);

  // A copy of a KnownEarly value of the source graph, made now if the rewrite, which is at
  // `reached`, has not come to it yet.
  graph::Value early(graph::Value original, graph::Value reached);

 private:
  Rewriter& out_;
  const Demand& demand_;
  std::vector<std::optional<graph::Value>> compact_;
  std::vector<std::optional<graph::Value>> early_;
};

// The values that can be computed before every statement, but for the checks on the inputs.
class KnownEarly {
 public:
  explicit KnownEarly(const graph::Graph& graph);

  bool operator[](graph::Value value) const { return values_[value]; }
  [[nodiscard]] bool has_sizes_of(const graph::Node& node) const;

 private:
  std::unordered_set<sym::Expr> unbacked_;
  std::vector<bool> values_;
};

}  // namespace fw::passes
