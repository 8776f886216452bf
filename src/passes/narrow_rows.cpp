#include "passes/narrow_rows.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "passes/demand.h"
#include "passes/invariant_axes.h"
#include "passes/simplify.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::kIndexed;
using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Shape;
using graph::Value;
using sym::Expr;

// Each round follows one axis of a slice, and stops where it meets another.
constexpr int kMostRounds = 3;

bool is_costly(const Node& node) {
  return kind(node.op) == OpKind::Matmul || node.op == Op::Attention ||
         kind(node.op) == OpKind::Reduction;
}

class Narrower {
 public:
  explicit Narrower(Graph& graph)
      : out_(graph),
        graph_(out_.source()),
        early_(graph_),
        invariant_(invariant_axes(graph_)),
        demand_(
            graph_, [this](Value value, const RowDemand& rows) { return for_rows(value, rows); },
            [this](Value value) { return for_whole(value); }),
        compactor_(out_, demand_) {}

  // Returns whether anything changed.
  bool run(Journal& journal) {
    const std::vector<bool> used = worth_narrowing();
    const size_t before = journal.entries().size();
    out_.run([&](Value original, const Node& node) -> std::optional<Value> {
      reached_ = original;
      if (!used[original]) return std::nullopt;
      const auto& own = demand_.rows(original);
      const RowDemand& rows = own ? *own : demand_.reads(original)[0].value();
      const Selection& selection = selections_[rows.selection];
      const Node compact = compactor_.with_compact_operands(original, node, selection);
      if (own) {
        compactor_.set(original, compute_rows(out_, compact, selection, rows.map));
        return std::nullopt;
      }
      if (node.op == Op::Gather && !checks_every_index(original, rows.map)) return std::nullopt;
      journal.note(kNarrowRows, node);
      return node.op == Op::Slice ? rest_of_slice(compact, rows.map[0].axis)
                                  : rest_of_gather(original, compact, rows.map);
    });
    return journal.entries().size() > before;
  }

 private:
  [[nodiscard]] std::optional<Reads> for_rows(Value value, const RowDemand& rows) const {
    const auto maps = operand_grids(graph_, graph_[value], selections_[rows.selection], rows.map);
    return maps ? std::optional(as_reads(*maps, rows.selection)) : std::nullopt;
  }

  Reads for_whole(Value value) {
    if (graph_[value].op == Op::Slice) return {rows_of_slice(graph_[value])};
    return graph_[value].op == Op::Gather ? Reads{rows_of_gather(value)} : Reads{};
  }

  std::optional<RowDemand> rows_of_slice(const Node& slice) {
    const Shape& whole = graph_[slice.operands[0]].type.shape;
    for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
      const Expr count = slice.type.shape[axis];
      const Range range{slice.attributes.sizes[axis], slice.attributes.steps[axis]};
      if (!are_few(count, whole[axis]) || !early_.has_sizes_of(slice)) continue;
      const auto [known, is_new] =
          ranges_[count][range.start].try_emplace(range.step, selections_.size());
      if (is_new) selections_.push_back({count, range});
      return RowDemand{known->second, {{axis, 1, whole[axis]}}};
    }
    return std::nullopt;
  }

  // The rows that a gather reads: one for each position along the axes on which its indices vary.
  std::optional<RowDemand> rows_of_gather(Value value) {
    const Node& gather = graph_[value];
    const auto is_early = [&](Value index) { return early_[index]; };
    if (!std::all_of(gather.operands.begin() + 1, gather.operands.end(), is_early))
      return std::nullopt;
    const Shape grid = grid_of(gather);
    const Shape& whole = graph_[gather.operands[0]].type.shape;
    GridMap map;
    Expr extent = 1;
    for (int64_t d = 0; d < std::ssize(whole); ++d) {
      const int64_t axis = gather.attributes.axes[d];
      if (axis != kIndexed && grid[axis] == 1) continue;
      if (whole[d] == 0) return std::nullopt;
      map.push_back({d, 1, whole[d]});
      extent = extent * whole[d];
    }
    if (!are_few(sym::product(grid), extent)) return std::nullopt;
    selections_.push_back({
        .count = sym::product(grid),
        .coordinate = [=, this](size_t digit) { return coordinate(value, map[digit].axis); },
        .lookup = {.wraps = gather.attributes.wraps, .failure = gather.attributes.failure},
        .location = gather.location,
    });
    return RowDemand{selections_.size() - 1, map};
  }

  [[nodiscard]] Axes off_grid(const Node& gather) const {
    return occupied(invariant_indices(gather, invariant_), gather.type.shape);
  }

  [[nodiscard]] Shape grid_of(const Node& gather) const {
    return shrunk(gather.type.shape, off_grid(gather));
  }

  // For each place of the gather's grid, the position along an axis of its table.
  Value coordinate(Value value, int64_t table_axis) {
    const Node& gather = graph_[value];
    const std::vector<int64_t>& axes = gather.attributes.axes;
    const Shape grid = grid_of(gather);
    looked_up_.emplace(value, table_axis);
    if (const int64_t axis = axes[table_axis]; axis != kIndexed) {
      Shape line(grid.size(), 1);
      line[axis] = grid[axis];
      const Value positions = out_.broadcast(out_.reshape(out_.iota(grid[axis]), line), grid);
      return out_.reshape(positions, {sym::product(grid)});
    }
    const auto number = std::count(axes.begin(), axes.begin() + table_axis, kIndexed);
    const Value index = compactor_.early(gather.operands[1 + number], reached_);
    return out_.reshape(shrink(out_, index, off_grid(gather)), {sym::product(grid)});
  }

  // The indices are now checked where the rows are picked, unless a broadcast made that needless.
  [[nodiscard]] bool checks_every_index(Value gather, const GridMap& map) const {
    return std::ranges::all_of(map, [&](const Digit& digit) {
      return graph_[gather].attributes.axes[digit.axis] != kIndexed ||
             looked_up_.contains({gather, digit.axis});
    });
  }

  // The slices and gathers that spare something costly, and the compact values that they need.
  [[nodiscard]] std::vector<bool> worth_narrowing() const {
    const auto spares = demand_.downstream_of([&](Value x) { return is_costly(graph_[x]); });
    std::vector<bool> used(spares.size());
    for (Value value = used.size(); value-- > 0;) {
      const std::vector<Value>& operands = graph_[value].operands;
      const Reads& reads = demand_.reads(value);
      if (!demand_.rows(value)) used[value] = !reads.empty() && reads[0] && spares[operands[0]];
      for (size_t i = 0; used[value] && i < operands.size(); ++i) {
        if (reads[i] && demand_.rows(operands[i])) used[operands[i]] = true;
      }
    }
    return used;
  }

  Value rest_of_slice(Node slice, int64_t axis) {
    slice.operands[0] = fold_rows(out_, slice.operands[0], axis);
    slice.attributes.sizes[axis] = 0;
    slice.attributes.steps[axis] = 1;
    return out_.add(std::move(slice));
  }

  // The gather, rewritten to read from the picked rows: each position of the grid has its own.
  Value rest_of_gather(Value original, const Node& gather, const GridMap& map) {
    const Shape grid = grid_of(graph_[original]);
    const Shape whole = graph_[graph_[original].operands[0]].type.shape;
    Shape table = {sym::product(grid)};
    std::vector<int64_t> axes = {kIndexed};
    for (int64_t d = 0; d < std::ssize(whole); ++d) {
      if (std::ranges::count(map, d, &Digit::axis) > 0) continue;
      table.push_back(whole[d]);
      axes.push_back(gather.attributes.axes[d]);
    }
    const Value own = out_.broadcast(out_.reshape(out_.iota(table[0]), grid), gather.type.shape);
    return out_.gather(out_.reshape(gather.operands[0], table), {own}, axes, false,
                       Failure::Invalid);
  }

  Rewriter out_;
  const Graph& graph_;
  KnownEarly early_;
  std::vector<Axes> invariant_;
  std::vector<Selection> selections_;
  sym::Map<sym::Map<std::map<int64_t, size_t>>> ranges_;  // by count, start and step
  Demand demand_;
  Compactor compactor_;

  Value reached_ = 0;
  std::set<std::pair<Value, int64_t>> looked_up_;  // a gather, and an axis of its table
};

}  // namespace

void narrow_rows(Graph& graph, Journal& journal) {
  if (!has_room_for_rows(graph) || std::ranges::none_of(graph.nodes, is_costly)) return;
  for (int round = 0; round < kMostRounds && Narrower(graph).run(journal); ++round)
    tidy(graph, journal);
}

}  // namespace fw::passes
