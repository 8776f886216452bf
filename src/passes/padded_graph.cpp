#include "passes/padded_graph.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <utility>

#include "passes/inspect.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::kBias;
using graph::kIndexed;
using graph::Node;
using graph::Op;
using graph::Scalar;
using graph::Shape;
using graph::Value;

Value bools(Rewriter& out, bool value, const Shape& shape) {
  return splat(out, Scalar::from_bits(DType::Bool, value ? 1 : 0), shape);
}

// The values that are only ever summed, so that the sign of a zero in them cannot show.
std::vector<bool> find_only_summed(const Graph& graph) {
  std::vector<int> others = count_uses(graph);
  std::vector<bool> found(others.size());
  for (Value value = found.size(); value-- > 0;) {
    const Node& node = graph[value];
    found[value] = others[value] == 0;
    const bool passes_on = node.op == Op::Reshape || node.op == Op::Permute || node.op == Op::Cast;
    if (node.op == Op::Sum || (passes_on && found[value])) --others[node.operands[0]];
  }
  return found;
}

std::vector<Value> inputs_of(const Graph& graph, Value value) {
  std::vector<Value> inputs;
  for (std::set<Value> pending = {value}; !pending.empty();) {
    const Value last = pending.extract(std::prev(pending.end())).value();
    if (graph[last].op == Op::Input) inputs.push_back(last);
    pending.insert(graph[last].operands.begin(), graph[last].operands.end());
  }
  return inputs;
}

}  // namespace

PaddedGraph::PaddedGraph(const Graph& graph)
    : graph_(graph),
      early_(graph),
      invariant_(invariant_axes(graph)),
      is_only_summed_(find_only_summed(graph)) {
  std::set<Value> tried;
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    const auto follows = [&](Value operand) { return follows_mask(operand); };
    follows_mask_.push_back(is_masked(value) || std::ranges::any_of(node.operands, follows));
    if (!tokens_ && is_masked(value) && tried.insert(node.operands[kBias]).second)
      tokens_ = tokens_of(node);
  }
}

bool PaddedGraph::is_masked(Value value) const {
  const Node& node = graph_[value];
  return node.op == Op::Attention && !node.attributes.ragged && !node.attributes.causal &&
         node.operands.size() > kBias &&
         std::all_of(node.operands.begin() + kBias, node.operands.end(),
                     [&](Value mask) { return is_ahead(mask); });
}

// A bias of positions alone hides no padding: it must come from a mask, or from lengths.
std::optional<Tokens> PaddedGraph::tokens_of(const Node& attention) const {
  const Value bias = attention.operands[kBias];
  const Shape& scores = graph_[bias].type.shape;
  if (invariant_[bias][scores.size() - 1]) return std::nullopt;
  std::optional<Tokens> found;
  for (const Value input : inputs_of(graph_, bias)) {
    const auto& [dtype, shape] = graph_[input].type;
    if (shape.empty()) continue;
    const bool is_mask = shape.back() == scores.back();
    const bool is_lengths = !is_mask && is_integer(dtype) && shape[0] == sym::product(shape);
    const Tokens tokens{is_mask && shape.size() == 1 ? 1 : shape[0], scores.back()};
    if ((is_mask || is_lengths) && tokens.along(scores, std::ssize(scores) - 1) &&
        (!found || found->sequences == 1)) {
      found = tokens;
    }
  }
  return found;
}

bool PaddedGraph::can_be_ragged(Value value, const GridMap& map) const {
  if (!is_masked(value)) return false;
  const Shape& scores = graph_[graph_[value].operands[kBias]].type.shape;
  return scores.back() == tokens_.value().length &&
         tokens_.value().along(scores, std::ssize(scores) - 2) == map;
}

bool PaddedGraph::attends_to_itself(Value attention, const GridMap& map) const {
  const std::set<Value> of_queries = sources_of(graph_[attention].operands[0], map);
  return std::ranges::any_of(sources_of(graph_[attention].operands[2], map),
                             [&](Value source) { return of_queries.contains(source); });
}

// The values that these rows are computed from and that differ between rows, back to a projection's
// input.
std::set<Value> PaddedGraph::sources_of(Value value, const GridMap& map) const {
  std::set<Value> sources;
  for (std::map<Value, GridMap> pending = {{value, map}}; !pending.empty();) {
    const auto last = pending.extract(std::prev(pending.end()));
    if (invariant_[last.key()][last.mapped().back().axis]) continue;
    sources.insert(last.key());
    const Node& node = graph_[last.key()];
    const auto maps = operand_grids(graph_, node, {}, last.mapped());
    for (size_t i = 0; maps && node.op != Op::Attention && i < maps->size(); ++i) {
      if (!(*maps)[i]) continue;
      if (kind(node.op) == graph::OpKind::Matmul) {
        sources.insert(under_views(graph_, node.operands[i]));
      } else {
        pending.emplace(node.operands[i], *(*maps)[i]);
      }
    }
  }
  return sources;
}

TokenReader PaddedGraph::keys_of(Value attention) const {
  const Tokens tokens = tokens_.value();
  const Value bias = graph_[attention].operands[kBias];
  const Shape& scores = graph_[bias].type.shape;
  const GridMap map = tokens.along(scores, std::ssize(scores) - 1).value();
  RowDemand rows{0, map};
  --rows.map.back().axis;
  return {{std::nullopt, rows, rows}, [=, this](Rewriter& out, const TokenReader::Early& early) {
            return attended_keys(out, early(bias), invariant_[bias], map, tokens);
          }};
}

std::optional<TokenReader> PaddedGraph::as_reader(Value value) const {
  const Node& node = graph_[value];
  const auto either = [&](size_t a, size_t b) {
    const auto reader = weighing(node, a, b);
    return reader ? reader : weighing(node, b, a);
  };
  if (node.op == Op::Mul && is_only_summed_[value]) return either(0, 1);
  if (node.op == Op::Matmul) return weighing(node, 1, 0);
  if (node.op == Op::Where) return weighing(node, is_ahead(node.operands[1]) ? 2 : 1, 0);
  if (node.op == Op::Slice || node.op == Op::Gather) return looking_up(node);
  if (!is_masked(value) || !follows_mask(node.operands[1])) return std::nullopt;
  const Shape& scores = graph_[node.operands[kBias]].type.shape;
  const bool has_tokens = tokens_.value().along(scores, std::ssize(scores) - 1).has_value();
  return has_tokens ? std::optional(keys_of(value)) : std::nullopt;
}

std::optional<GridMap> PaddedGraph::tokens_in(Value value) const {
  return follows_mask(value) ? tokens_.value().leading(graph_[value].type.shape) : std::nullopt;
}

// A product or a `where` as a reader: a weight of zero or a condition shuts a row out.
std::optional<TokenReader> PaddedGraph::weighing(const Node& node, size_t rows,
                                                 size_t weights) const {
  const Value weight = node.operands[weights];
  const auto map = tokens_in(node.operands[rows]);
  if (!map || !is_ahead(weight)) return std::nullopt;
  GridMap in_weights = *map;
  for (Digit& digit : node.op == Op::Matmul ? std::span(in_weights) : std::span<Digit>()) {
    const int64_t depth = std::ssize(node.type.shape) - 2;
    if (digit.axis > depth) return std::nullopt;
    if (digit.axis == depth) ++digit.axis;
  }
  if (invariant_[weight][in_weights.back().axis]) return std::nullopt;

  Reads reads(node.operands.size());
  reads[rows] = RowDemand{0, *map};
  const Op test = rows == 2 ? Op::Equal : Op::NotEqual;
  return TokenReader{reads, [=, this](Rewriter& out, const TokenReader::Early& early) {
                       const graph::Type& type = graph_[weight].type;
                       const Value given = early(weight);
                       const Value zeros = splat(out, Scalar::from_bits(type.dtype, 0), type.shape);
                       return any_in_row(out, out.elementwise(test, {given, zeros}),
                                         invariant_[weight], in_weights, tokens_.value());
                     }};
}

bool PaddedGraph::indices_are_ahead(const Node& gather) const {
  return std::all_of(gather.operands.begin() + 1, gather.operands.end(),
                     [&](Value index) { return is_ahead(index); });
}

// A slice or a gather as a reader. The same op, applied to the tokens' numbers, says which of them
// it reads.
std::optional<TokenReader> PaddedGraph::looking_up(const Node& node) const {
  const auto map = tokens_in(node.operands[0]);
  if (!map || !indices_are_ahead(node) || !early_.has_sizes_of(node)) return std::nullopt;
  const Shape& table = graph_[node.operands[0]].type.shape;
  const int64_t axis = map->back().axis;
  Axes alike = apart_from(Axes().set(), *map);
  if (node.op == Op::Gather) {
    if (node.attributes.axes[axis] != kIndexed) return std::nullopt;
    alike = invariant_indices(node, invariant_);
    for (const Digit& digit : *map) {
      if (const int64_t own = node.attributes.axes[digit.axis]; own != kIndexed) alike[own] = false;
    }
  } else if (!are_few(node.type.shape[axis], table[axis])) {
    return std::nullopt;
  }

  const auto needs = [=, this](Rewriter& out, const TokenReader::Early& early) {
    const auto [sequences, length] = tokens_.value();
    Shape ones(table.size(), 1);
    for (const Digit& digit : *map) ones[digit.axis] = table[digit.axis];
    Node copy = node;
    copy.operands[0] =
        out.broadcast(digits_back(out, out.iota(sequences * length), *map, ones), table);
    for (Value& index : std::span(copy.operands).subspan(1)) index = early(index);
    copy.type.dtype = DType::I64;
    const Value read = shrink(out, out.add(std::move(copy)), alike);
    const Value none = bools(out, false, {sequences * length});
    const Value marked = out.scatter(none, bools(out, true, Shape(out.type(read).shape)), {read},
                                     {kIndexed}, std::nullopt, false, Failure::Invalid);
    return out.reshape(marked, {sequences, length});
  };
  return TokenReader{{RowDemand{0, *map}}, needs};
}

std::vector<Value> PaddedGraph::probes(Rewriter& out, const TokenReader::Early& early) const {
  std::vector<Value> all;
  for (Node gather : graph_.nodes) {
    if (gather.op != Op::Gather || !is_ahead(gather.operands[0]) || !indices_are_ahead(gather))
      continue;
    const Axes alike = invariant_indices(gather, invariant_);
    for (Value& index : std::span(gather.operands).subspan(1)) index = early(index);
    gather.operands[0] =
        splat(out, Scalar::from_bits(DType::I64, 0), graph_[gather.operands[0]].type.shape);
    gather.type.dtype = DType::I64;
    std::vector<int64_t> axes(gather.type.rank());
    std::iota(axes.begin(), axes.end(), 0);
    all.push_back(out.reduce(Op::Sum, shrink(out, out.add(std::move(gather)), alike), axes));
  }
  return all;
}

}  // namespace fw::passes
