#include "passes/skip_padding.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "base/format.h"
#include "passes/padded_graph.h"
#include "passes/simplify.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::kBias;
using graph::Node;
using graph::Op;
using graph::Value;

// Which values become compact, and which nodes read them.
class Plan {
 public:
  Plan(const Graph& graph, const PaddedGraph& padded, bool in_outputs)
      : graph_(graph), padded_(padded), in_outputs_(in_outputs) {
    for (const graph::Output& output : graph.outputs) {
      const auto map = padded.tokens().value().leading(graph[output.value].type.shape);
      const bool reads_rows = in_outputs && map && padded.follows_mask(output.value);
      outputs_.push_back(reads_rows ? std::optional(RowDemand{0, *map}) : std::nullopt);
    }
    while (!walk()) continue;
  }

  [[nodiscard]] const Demand& demand() const { return demand_.value(); }
  [[nodiscard]] const std::map<Value, TokenReader>& readers() const { return readers_; }
  [[nodiscard]] const std::vector<Value>& ragged() const { return ragged_; }
  [[nodiscard]] const Reads& outputs() const { return outputs_; }

  // The reason why some masked attention cannot be ragged, for the report. Empty if all can.
  [[nodiscard]] std::string why_kept() const {
    std::vector<bool> follows(graph_.nodes.size());
    std::string reason;
    for (Value value = 0; value < follows.size(); ++value) {
      const Node& node = graph_[value];
      if (demand().rows(value)) continue;
      const auto has_tokens = [&](Value x) { return follows[x] && tokens_of(x); };
      const bool is_source = padded_.is_masked(value) && !readers_.contains(value);
      follows[value] =
          is_source || std::ranges::any_of(node.operands, [&](Value x) { return follows[x]; });
      if (std::ranges::any_of(node.operands, has_tokens)) {
        reason = fmt::format("{} may read padded positions{}", blame(node), at_line(node.location));
      }
    }
    for (const graph::Output& output : graph_.outputs) {
      if (!follows[output.value] || !tokens_of(output.value)) continue;
      const graph::Type& type = graph_[output.value].type;
      if (in_outputs_) {
        return fmt::format("the mask may not be that of the rows of the result {}", type);
      }
      return fmt::format(
          "the result {} shows padded positions; padding=\"ignore\" says that they do not matter",
          type);
    }
    return reason;
  }

 private:
  [[nodiscard]] std::optional<GridMap> tokens_of(Value value) const {
    return padded_.tokens().value().leading(graph_[value].type.shape);
  }

  // An output's axes count as tokens only if they come from self-attention alone. Returns false
  // if some did not, and so the walk must be made again without them.
  bool walk() {
    readers_.clear();
    ragged_.clear();
    demand_.emplace(
        graph_, [this](Value value, const RowDemand& rows) { return for_rows(value, rows); },
        [this](Value value) { return for_whole(value); }, outputs_);
    const std::set<Value> ragged(ragged_.begin(), ragged_.end());
    const auto has_tokens = demand().downstream_of([&](Value x) { return ragged.contains(x); });
    const auto has_others = demand().downstream_of([&](Value x) {
      return ragged.contains(x) && !padded_.attends_to_itself(x, demand().rows(x)->map);
    });
    std::erase_if(readers_, [&](const auto& entry) {
      return std::ranges::none_of(graph_[entry.first].operands,
                                  [&](Value x) { return demand().rows(x).has_value(); });
    });
    bool holds = true;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Value output = graph_.outputs[i].value;
      if (!outputs_[i] || (has_tokens[output] && !has_others[output])) continue;
      outputs_[i].reset();
      holds = false;
    }
    return holds;
  }

  std::optional<Reads> for_rows(Value value, const RowDemand& rows) {
    if (padded_.can_be_ragged(value, rows.map)) {
      ragged_.push_back(value);
      return Reads(3, rows);
    }
    const auto maps = operand_grids(graph_, graph_[value], {}, rows.map);
    return maps ? std::optional(as_reads(*maps, 0)) : std::nullopt;
  }

  Reads for_whole(Value value) {
    auto reader = padded_.as_reader(value);
    return reader ? readers_.emplace(value, std::move(*reader)).first->second.reads : Reads{};
  }

  const Graph& graph_;
  const PaddedGraph& padded_;
  bool in_outputs_;
  Reads outputs_;
  std::optional<Demand> demand_;
  std::map<Value, TokenReader> readers_;
  std::vector<Value> ragged_;
};

class Skipper {
 public:
  // The plan was made for a copy of the graph.
  Skipper(Graph& graph, const PaddedGraph& padded, const Plan& plan)
      : graph_(graph), padded_(padded), plan_(plan), out_(graph), compactor_(out_, plan.demand()) {}

  void run(Journal& journal) {
    out_.run([&](Value original, const Node& node) -> std::optional<Value> {
      if (const auto& rows = plan_.demand().rows(original)) {
        if (!live_) find_live_rows(original);
        compactor_.set(original, compact(original, node, rows->map, journal));
      }
      if (!plan_.readers().contains(original)) return std::nullopt;
      Node reader = node;
      for (size_t i = 0; i < node.operands.size(); ++i) {
        const Value operand = out_.source()[original].operands[i];
        if (plan_.demand().rows(operand)) reader.operands[i] = expand(operand);
      }
      return out_.add(std::move(reader));
    });
    for (size_t i = 0; i < plan_.outputs().size(); ++i) {
      if (plan_.outputs()[i])
        graph_.outputs[i].value = expand(out_.source().outputs[i].value, seen_);
    }
  }

 private:
  void find_live_rows(Value reached) {
    const TokenReader::Early early = [&](Value value) { return compactor_.early(value, reached); };
    std::set<Value> biases;
    for (const Value attention : plan_.ragged()) {
      if (!biases.insert(out_.source()[attention].operands[kBias]).second) continue;
      const Value keys = padded_.keys_of(attention).needs(out_, early);
      seen_ = seen_ ? out_.elementwise(Op::Or, {*seen_, keys}) : keys;
    }
    std::vector<Value> masks = {seen_.value()};
    for (const auto& [value, reader] : plan_.readers()) masks.push_back(reader.needs(out_, early));
    live_.emplace(out_, padded_.tokens().value(), masks, padded_.probes(out_, early));
  }

  Value compact(Value original, const Node& node, const GridMap& map, Journal& journal) {
    LiveRows& live = live_.value();
    Node copy = compactor_.with_compact_operands(original, node, live.selection());
    if (!padded_.can_be_ragged(original, map))
      return compute_rows(out_, std::move(copy), live.selection(), map);
    journal.note(kSkipPadding, node);
    std::vector<Axes> invariant;
    for (const Value mask : std::span(out_.source()[original].operands).subspan(kBias))
      invariant.push_back(padded_.invariant(mask));
    return live.attend(std::move(copy), invariant, map);
  }

  Value expand(Value original, std::optional<Value> mask = {}) {
    LiveRows& live = live_.value();
    const GridMap& map = plan_.demand().rows(original).value().map;
    return live.expand(compactor_.get(original, live.selection(), map), map,
                       out_.source()[original].type.shape, mask);
  }

  Graph& graph_;
  const PaddedGraph& padded_;
  const Plan& plan_;
  Rewriter out_;
  Compactor compactor_;
  std::optional<LiveRows> live_;
  std::optional<Value> seen_;  // a mask of the keys that some ragged attention sees
};

// The reason why the first attention with an unusable mask is passed over. Empty if there is none.
std::string why_unmasked(const Graph& graph, const PaddedGraph& padded) {
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    const Node& node = graph[value];
    if (node.op != Op::Attention || node.operands.size() <= kBias || padded.is_masked(value))
      continue;
    return fmt::format(
        "the mask of an attention {}{}",
        node.attributes.causal ? "comes with is_causal" : "is not known early enough",
        at_line(node.location));
  }
  return {};
}

}  // namespace

void skip_padding(Graph& graph, Journal& journal, bool in_outputs) {
  if (std::ranges::count(graph.nodes, Op::Attention, &Node::op) == 0 || !has_room_for_rows(graph))
    return;
  const Graph source = graph;
  const PaddedGraph padded(source);
  if (!padded.tokens()) {
    if (const std::string why = why_unmasked(source, padded); !why.empty())
      journal.remark("padding is kept: " + why);
    return;
  }
  const Plan plan(source, padded, in_outputs);
  if (const std::string why = plan.why_kept(); !why.empty())
    journal.remark("padding is kept: " + why);
  if (plan.ragged().empty()) return;
  Skipper(graph, padded, plan).run(journal);
  tidy(graph, journal);
}

}  // namespace fw::passes
