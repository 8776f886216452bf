#include "passes/demand.h"

#include <algorithm>
#include <set>
#include <utility>

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

constexpr size_t kHighestRank = 16;

}  // namespace

Reads as_reads(const OperandGrids& maps, size_t selection) {
  Reads reads;
  for (const auto& map : maps)
    reads.push_back(map ? std::optional(RowDemand{selection, *map}) : std::nullopt);
  return reads;
}

bool are_few(sym::Expr count, sym::Expr extent) {
  if (count == 0 || sym::proves_le(extent, 1)) return false;
  const bool is_factor = count.constant() || extent / count * count == extent;
  return (is_factor && !(extent / count).constant()) || sym::proves_le(4 * count, 3 * extent);
}

bool has_room_for_rows(const Graph& graph) {
  return std::ranges::all_of(graph.nodes,
                             [](const Node& node) { return node.type.rank() <= kHighestRank; });
}

Demand::Demand(const Graph& graph, const ForRows& for_rows, const ForWhole& for_whole,
               const Reads& outputs)
    : graph_(&graph), rows_(graph.nodes.size()), reads_(graph.nodes.size()) {
  std::vector<bool> is_read(graph.nodes.size());
  const auto want = [&](Value value, const Reads& reads, size_t i) {
    const auto rows = i < reads.size() ? reads[i] : std::nullopt;
    rows_[value] = !is_read[value] || rows_[value] == rows ? rows : std::nullopt;
    is_read[value] = true;
  };
  for (size_t i = 0; i < graph.outputs.size(); ++i) want(graph.outputs[i].value, outputs, i);
  for (const graph::Write& write : graph.writes) want(write.value, {}, 0);

  for (Value value = graph.nodes.size(); value-- > 0;) {
    const std::vector<Value>& operands = graph[value].operands;
    if (!is_read[value] && !is_statement(graph[value].op)) continue;
    std::optional<RowDemand>& rows = rows_[value];
    std::optional<Reads> reads = rows ? for_rows(value, *rows) : std::nullopt;
    if (!reads) rows.reset();
    reads_[value] = reads ? std::move(*reads) : for_whole(value);
    reads_[value].resize(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) want(operands[i], reads_[value], i);
  }
}

std::vector<bool> Demand::downstream_of(const std::function<bool(Value)>& source) const {
  std::vector<bool> found(rows_.size());
  for (Value value = 0; value < found.size(); ++value) {
    const auto is_found = [&](Value operand) { return found[operand]; };
    found[value] =
        rows_[value] && (source(value) || std::ranges::any_of((*graph_)[value].operands, is_found));
  }
  return found;
}

Compactor::Compactor(Rewriter& out, const Demand& demand)
    : out_(out),
      demand_(demand),
      compact_(out.source().nodes.size()),
      early_(out.source().nodes.size()) {}

Node Compactor::with_compact_operands(Value original, Node node, const Selection& selection) {
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (const auto& rows = demand_.reads(original)[i])
      node.operands[i] = get(out_.source()[original].operands[i], selection, rows->map);
  }
  return node;
}

Value Compactor::get(Value original, const Selection& selection, const GridMap& map) {
  const auto& compact = compact_[original];
  return compact ? *compact : pick(out_, out_.copy_of(original), selection, map);
}

Value Compactor::early(Value original, Value reached) {
  const auto copy_of = [&](Value x) { return x < reached ? out_.copy_of(x) : early_[x].value(); };
  std::set<Value> missing;
  for (std::vector<Value> pending = {original}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (value < reached || early_[value] || !missing.insert(value).second) continue;
    const std::vector<Value>& operands = out_.source()[value].operands;
    pending.insert(pending.end(), operands.begin(), operands.end());
  }
  for (const Value value : missing) {
    Node node = out_.source()[value];
    for (Value& operand : node.operands) operand = copy_of(operand);
    early_[value] = out_.add(std::move(node));
  }
  return copy_of(original);
}

KnownEarly::KnownEarly(const Graph& graph) {
  for (const sym::Expr symbol : unbacked_symbols(graph)) unbacked_.insert(symbol);
  bool among_inputs = true;
  for (const Node& node : graph.nodes) {
    among_inputs = among_inputs && node.op == Op::Input;
    values_.push_back((node.op == Op::Input ? among_inputs : !is_statement(node.op)) &&
                      std::ranges::all_of(node.operands, [&](Value x) { return (*this)[x]; }) &&
                      has_sizes_of(node));
  }
}

bool KnownEarly::has_sizes_of(const Node& node) const {
  if (unbacked_.empty()) return true;
  bool has_all = true;
  for_each_size(node, [&](sym::Expr size) {
    for (const sym::Expr symbol : sym::symbols(size)) has_all &= !unbacked_.contains(symbol);
  });
  return has_all;
}

}  // namespace fw::passes
