#include "passes/fuse_attention.h"

#include <limits>
#include <map>
#include <numeric>

#include "passes/inspect.h"
#include "passes/pattern.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Value;

constexpr size_t kMostAdjustments = 6;
// The kernel keeps whole rows of q and v in L1. Wider rows than this are not attention heads.
constexpr int64_t kWidestHead = 512;

// One step from the product towards the softmax.
struct Adjustment {
  Value node;
  size_t scores;  // which of its operands they are
};

struct Found {
  Value product = 0;
  std::vector<Adjustment> adjustments;
  bool nan_if_masked = true;
};

class Finder {
 public:
  Finder(const Graph& graph, const std::vector<int>& uses, Value root)
      : graph_(graph), uses_(uses), root_(root), weights_(graph[graph[root].operands[0]].type) {}

  std::optional<Found> find() {
    // A single query would leave the kernel's lanes idle.
    if (!is_float(weights_.dtype) || from_end(weights_, 2) == 1) return std::nullopt;
    const auto scores = softmax_operand(graph_[root_].operands[0]);
    if (!scores || !reach_product(*scores)) return std::nullopt;

    const Node& product = graph_[found_.product];
    const auto is_wide = [&](Value x) {
      return sym::proves_lt(kWidestHead, from_end(graph_[x].type, 1));
    };
    if (is_wide(product.operands[0]) || is_wide(root_)) return std::nullopt;
    std::vector<Value> boundary = product.operands;
    boundary.push_back(graph_[root_].operands[1]);
    for (const auto& [node, position] : found_.adjustments) {
      std::vector<Value> others = graph_[node].operands;
      others.erase(others.begin() + static_cast<ptrdiff_t>(position));
      boundary.insert(boundary.end(), others.begin(), others.end());
    }
    return private_nodes(graph_, uses_, root_, boundary) ? std::optional(found_) : std::nullopt;
  }

 private:
  static sym::Expr from_end(const graph::Type& type, size_t i) {
    return type.shape[type.rank() - i];
  }

  // The value under any reshapes, and under casts that stay within the kernel's precision.
  [[nodiscard]] Value plain(Value value) const {
    const auto keeps_precision = [&](const Node& node) {
      return node.op == Op::Cast &&
             compute_type(graph_[node.operands[0]].type.dtype) == compute_type(weights_.dtype);
    };
    while (graph_[value].op == Op::Reshape || keeps_precision(graph_[value])) {
      value = graph_[value].operands[0];
    }
    return value;
  }

  // A broadcast or a reduction over the keys.
  [[nodiscard]] Pattern over_keys(Op op, Pattern operand) const {
    const auto spans_a_row = [this](const Graph& graph, const Node& node) {
      const std::vector<Run> runs = runs_of(graph, node);
      return runs.size() == 2 && runs[1] == Run{from_end(weights_, 1), true};
    };
    return Pattern(Term{.op = op, .operands = {std::move(operand)}, .accepts = spans_a_row});
  }

  // The operand of a softmax, whether the importer lowered it or the user wrote it out.
  std::optional<Value> softmax_operand(Value value) {
    const Pattern x = variable();
    const Pattern peak = over_keys(Op::ReduceMax, x);
    const Pattern shifted = x - over_keys(Op::Broadcast, peak);
    const Pattern powers = apply(Op::Exp, {shifted});
    const Pattern total = over_keys(Op::Sum, powers);
    const Pattern softmax = powers * over_keys(Op::Broadcast, 1 / total);
    const Pattern divided = powers / over_keys(Op::Broadcast, total);
    const Pattern is_masked = apply(Op::Equal, {peak, -std::numeric_limits<double>::infinity()});
    const Pattern safe = apply(Op::Where, {over_keys(Op::Broadcast, is_masked), 0.0, softmax});

    Match match(graph_, graph_[plain(value)], Skip::Reshapes);
    found_.nan_if_masked = !match.search(safe);
    if (found_.nan_if_masked && !match.search(softmax) && !match.search(divided))
      return std::nullopt;

    // Subtracting the maximum beforehand changes nothing, unless it is infinite.
    Match again(graph_, graph_[plain(match[x])], Skip::Reshapes);
    return found_.nan_if_masked && again.search(shifted) ? again[x] : match[x];
  }

  bool reach_product(Value value, size_t steps_left = kMostAdjustments) {
    value = plain(value);
    const Node& node = graph_[value];
    if (node.op == Op::Matmul) {
      found_.product = value;
      return node.type.dtype == weights_.dtype && from_end(node.type, 1) == from_end(weights_, 1) &&
             from_end(node.type, 2) == from_end(weights_, 2);
    }
    for (size_t i = 0; steps_left > 0 && i < node.operands.size(); ++i) {
      if (!adjusts(node, i) || !reach_product(node.operands[i], steps_left - 1)) continue;
      found_.adjustments.push_back({value, i});
      return true;
    }
    return false;
  }

  [[nodiscard]] bool adjusts(const Node& node, size_t scores) const {
    if (node.op == Op::Mul || (node.op == Op::Div && scores == 0)) {
      return is_uniform(graph_, node.operands[1 - scores]);
    }
    return node.op == Op::Add || (node.op == Op::Sub && scores == 0) ||
           (node.op == Op::Where && scores != 0);
  }

  const Graph& graph_;
  const std::vector<int>& uses_;
  Value root_;
  graph::Type weights_;
  Found found_;
};

// The scores so far are `gate ? product * scale + bias : bias`.
class Scores {
 public:
  Scores(Rewriter& out, const graph::Type& weights)
      : out_(out), type_{compute_type(weights.dtype), weights.shape}, scale_(number(1, {})) {}

  void adjust(const Adjustment& step) {
    const Node& node = out_.source()[step.node];
    const auto operand = [&](size_t i) { return out_.copy_of(node.operands[i]); };
    if (node.op == Op::Where) {
      const Value chosen = out_.reshape(operand(0), type_.shape);
      const auto pick = [&](Value ours, Value other) {
        return out_.elementwise(Op::Where, step.scores == 1 ? std::vector{chosen, ours, other}
                                                            : std::vector{chosen, other, ours});
      };
      const Value zero = number(0, type_.shape);
      bias_ = pick(bias_.value_or(zero), conform(operand(3 - step.scores), type_.shape));
      gate_ = pick(gate_ ? *gate_ : number(1, type_.shape), zero);
    } else if (node.op == Op::Add || node.op == Op::Sub) {
      const Value before = bias_ ? *bias_ : number(-0.0, type_.shape);
      bias_ = out_.elementwise(node.op, {before, conform(operand(1 - step.scores), type_.shape)});
    } else {
      const Value factor = conform(under_views(out_.graph(), operand(1 - step.scores)), {});
      scale_ = out_.elementwise(node.op, {scale_, factor});
      if (bias_) bias_ = out_.elementwise(node.op, {*bias_, spread(out_, factor, type_.shape)});
    }
  }

  Value attend(Value q, Value k, Value v, bool nan_if_masked) {
    std::vector<Value> masks;
    for (const auto& mask : {bias_, gate_}) {
      if (mask) masks.push_back(*mask);
    }
    return out_.attention(q, k, v, scale_, masks, false, nan_if_masked);
  }

 private:
  Value number(double x, const graph::Shape& shape) {
    return splat(out_, graph::Scalar::from_real(type_.dtype, x), shape);
  }

  Value conform(Value x, const graph::Shape& shape) {
    return out_.cast(out_.reshape(x, shape), type_.dtype);
  }

  Rewriter& out_;
  graph::Type type_;
  Value scale_;
  std::optional<Value> bias_;
  std::optional<Value> gate_;
};

Value build(const Found& found, const Node& root, Rewriter& out) {
  const graph::Type weights = out.type(root.operands[0]);
  const auto with_batch = [&](size_t operand) {
    const Value x = out.copy_of(out.source()[found.product].operands[operand]);
    graph::Shape shape = weights.shape;
    std::copy(out.type(x).shape.end() - 2, out.type(x).shape.end(), shape.end() - 2);
    return out.reshape(x, shape);
  };
  std::vector<int64_t> axes(weights.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axes.size() - 2], axes.back());

  Scores scores(out, weights);
  for (const Adjustment& step : found.adjustments) scores.adjust(step);
  const Value q = with_batch(0);
  return scores.attend(q, out.permute(with_batch(1), axes), root.operands[1], found.nan_if_masked);
}

}  // namespace

void fuse_attention(Graph& graph, Journal& journal) {
  const std::vector<int> uses = count_uses(graph);
  std::map<Value, Found> all;
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    if (graph[value].op != Op::Matmul) continue;
    if (auto found = Finder(graph, uses, value).find()) all.emplace(value, std::move(*found));
  }
  if (all.empty()) return;

  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    if (!all.contains(original)) return std::nullopt;
    journal.note("fuse_attention", node);
    return build(all.at(original), node, out);
  });
}

}  // namespace fw::passes
