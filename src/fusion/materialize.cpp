// Fusion's second stage: what each group loads, and what it rematerializes. See draft.h.
//
// A floating value is worth its trip through memory only if it is both costly and needed more than
// once. It then gets a map of its own just ahead of the group that first needs it, or, where that
// group visits each of its elements once anyway, is stored from there.
#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "fusion/checks.h"
#include "fusion/cost.h"
#include "fusion/draft.h"
#include "fusion/layout.h"

namespace fw::fusion {
namespace {

using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;

// Beside a contraction, repeating elementwise work hardly shows, and saves a kernel. For an
// attention mask it also saves memory that would grow with the square of the length.
constexpr int kCheapBesideContraction = 64;
// A matmul unrolls its operands' loads, so a long prologue would be slow to compile.
constexpr int kLongestPrologue = 24;

// A sort reads its keys several times. Turning a float into a key stays below this.
constexpr int kCostliestKey = 15;

// How a group comes to need a value.
struct Use {
  const Element* once_at = nullptr;  // set if each element is needed once, at this place
  int cheap = kCheap;                // the highest cost that may be paid repeatedly
  bool mask = false;                 // `cheap` holds only down to the pieces of a mask
};

class Materializer {
 public:
  explicit Materializer(Draft& draft)
      : draft_(draft),
        graph_(*draft.graph),
        users_(graph_.nodes.size()),
        members_(draft.plan.steps.size()) {
    for (Value value = 0; value < graph_.nodes.size(); ++value) {
      const std::vector<Value>& operands = graph_[value].operands;
      for (const Value operand : std::set(operands.begin(), operands.end())) ++users_[operand];
      if (const auto& home = draft.homes[value]) members_[home->step].push_back(value);
    }
  }

  void run() {
    std::vector<Step>& steps = draft_.plan.steps;
    std::vector<std::vector<Group>> preludes(steps.size());
    for (step_ = 0; step_ < steps.size(); ++step_) {
      if (auto* group = std::get_if<Group>(&steps[step_])) preludes[step_] = settle(*group);
    }

    // Only now are all stores known: a group gains one whenever a later group loads from it.
    std::vector<Step> ordered;
    for (size_t step = 0; step < steps.size(); ++step) {
      std::ranges::move(preludes[step], std::back_inserter(ordered));
      ordered.push_back(std::move(steps[step]));
    }
    steps = std::move(ordered);
    for (Step& step : steps) {
      if (auto* group = std::get_if<Group>(&step)) std::ranges::sort(group->computed);
    }
  }

 private:
  // Returns the maps that must run just ahead of the group.
  std::vector<Group> settle(Group& group) {
    costs_.clear();
    adopted_.clear();
    const bool is_check = group.kind == Group::Kind::Check;
    const bool contraction = group.anchor && !group.result && !is_check;
    std::vector<Value> roots = members_[step_];
    if (is_check) {
      const auto operands =
          checked_operands(graph_, graph_[group.computed.emplace_back(*group.anchor)]);
      roots.assign(operands.begin(), operands.end());
    } else if (group.result) {
      const Node& anchor = graph_[group.computed.emplace_back(*group.anchor)];
      roots.assign(anchor.operands.begin() + (anchor.op == Op::Scatter ? 1 : 0),
                   anchor.operands.end());
    }
    for (const Store& store : group.stores) {
      if (!group.loads.contains(store.element.value)) roots.push_back(store.element.value);
    }

    if (group.kind != Group::Kind::Map) store_piecewise(roots);
    for (const Value root : roots) {
      if (group.kind == Group::Kind::Sort) weigh_repeated(root, {.cheap = kCostliestKey});
      weigh(root, {.cheap = contraction ? kCheapBesideContraction : kCheap});
    }
    for (const Value root : roots)
      gather_inputs(group, root, contraction ? std::nullopt : group.anchor);
    for (const Element& element : adopted_) {
      if (!draft_.homes[element.value]) draft_.homes[element.value] = {step_, element};
    }
    return std::exchange(preludes_, {});
  }

  [[nodiscard]] bool is_member(Value value) const {
    return draft_.homes[value] && draft_.homes[value]->step == step_;
  }

  // A view of an earlier group's value is only an index map: the value under it gets stored.
  [[nodiscard]] bool is_loaded(Value value) const {
    const auto& home = draft_.homes[value];
    const auto& stored = draft_.stored[value];
    return (stored && stored->ready <= step_) ||
           (home && home->step < step_ && kind(graph_[value].op) != OpKind::View);
  }

  // The cost of one element, after moving to memory whatever is too costly to repeat.
  int weigh(Value value, Use use) {
    if (is_loaded(value)) return kLoadCost;
    if (is_member(value)) use.once_at = &draft_.homes[value].value().element;
    const std::pair key(value, use.once_at != nullptr);
    if (const auto known = costs_.find(key); known != costs_.end()) return known->second;

    int cost = std::min(weigh_node(value, use), kHighestCost);
    if (users_[value] > 1 && !is_member(value) && kind(graph_[value].op) != OpKind::View) {
      if (use.once_at == nullptr) {
        cost = store_if_above(use.cheap, value, cost);
      } else if (cost > kCheap) {
        adopted_.push_back({value, use.once_at->index, use.once_at->per_row});
      }
    }
    return costs_[key] = cost;
  }

  int weigh_node(Value value, const Use& use) {
    const Node& node = graph_[value];
    const std::vector<Value>& operands = node.operands;
    const Use indirect{nullptr, use.cheap, use.mask};
    int cost = cost_of(node.op);
    switch (kind(node.op)) {
      case OpKind::Elementwise:
      case OpKind::Math:
      case OpKind::Rotation:
        for (const Value operand : operands) cost += weigh(operand, use);
        break;
      case OpKind::View:
        if (node.op == Op::Windows) return weigh_repeated(operands[0], indirect);
        if (is_member(value) || node.op != Op::Broadcast) return weigh(operands[0], indirect);
        return weigh_repeated(operands[0], use.mask && spreads_mask(node) ? Use() : indirect);
      case OpKind::Gather:
        // A table is often larger than what is read from it, so its cost is no reason to store it.
        // But a look-up could land in any piece of a concatenation.
        store_piecewise({operands.front()});
        [[fallthrough]];
      case OpKind::Concat:
        for (const Value operand : operands) cost += weigh(operand, indirect);
        break;
      case OpKind::Reduction: {
        const auto& reductions = draft_.group(step_).reductions;
        const Element place{operands[0],
                            std::ranges::find(reductions, value, &Reduction::value)->operand_index};
        weigh(operands[0], {&place});
        break;
      }
      case OpKind::Matmul:
        for (const Value operand : operands) weigh_repeated(operand, {.cheap = kLongestPrologue});
        break;
      case OpKind::Convolution:
        weigh_repeated(operands[0], {});
        if (node.op == Op::Convolve) weigh_filters(operands[1]);
        for (const Value filters : std::span(operands).subspan(1)) weigh_repeated(filters, {});
        break;
      case OpKind::Attention:
        for (size_t i = 0; i < operands.size(); ++i) {
          const bool is_bias = i >= graph::kBias;
          weigh_repeated(operands[i],
                         {nullptr, i >= 3 ? kCheapBesideContraction : kCheap, is_bias});
        }
        break;
      case OpKind::Source:
      case OpKind::Irregular:
      case OpKind::Effect:
      case OpKind::Call:
      case OpKind::Result: break;
    }
    return cost;
  }

  [[nodiscard]] bool spreads_mask(const Node& broadcast) const {
    const graph::Shape& to = broadcast.type.shape;
    const graph::Shape& from = graph_[broadcast.operands[0]].type.shape;
    const auto last_two = static_cast<ptrdiff_t>(std::min<size_t>(2, to.size()));
    return !std::equal(to.end() - last_two, to.end(), from.end() - last_two);
  }

  // Like `weigh`, for a value whose elements are each read many times.
  int weigh_repeated(Value value, const Use& use) {
    const int cost = weigh(value, use);
    // Storing what lies under the views keeps a broadcast from being spelled out in memory.
    while (!is_loaded(value) && kind(graph_[value].op) == OpKind::View) {
      value = graph_[value].operands.front();
    }
    return is_loaded(value) ? kLoadCost : store_if_above(use.cheap, value, cost);
  }

  // Every task of a convolution reads the filters, so they are rearranged once, ahead of it.
  void weigh_filters(Value value) {
    weigh_repeated(value, {});
    while (!is_loaded(value) && graph_[value].op == Op::Reshape) value = graph_[value].operands[0];
    if (!is_loaded(value) && kind(graph_[value].op) == OpKind::View) {
      store_if_above(0, value, kLoadCost);
    }
  }

  // Whether the value is a piecewise concatenation, or is made from one element for element.
  bool is_piecewise(Value value, std::map<Value, bool>& known) const {
    const Node& node = graph_[value];
    if (is_loaded(value) || node.op == Op::Broadcast || node.op == Op::Windows) return false;
    if (!is_elementwise(node.op) && kind(node.op) != OpKind::View) return node.op == Op::Concat;
    if (const auto found = known.find(value); found != known.end()) return found->second;
    const bool is =
        std::ranges::any_of(node.operands, [&](Value x) { return is_piecewise(x, known); });
    return known[value] = is;
  }

  // Gives maps to the piecewise values beneath these, each with as much work as it can take along.
  void store_piecewise(std::vector<Value> pending) {
    std::set<Value> seen;
    std::map<Value, bool> known;
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (is_loaded(value) || !seen.insert(value).second) continue;
      const Node& node = graph_[value];
      if (is_member(value) || kind(node.op) == OpKind::View || !is_piecewise(value, known)) {
        pending.insert(pending.end(), node.operands.begin(), node.operands.end());
        continue;
      }
      weigh(value, {});
      if (!is_loaded(value)) store(value, strides_like_source(draft_, value));
      known.clear();
    }
  }

  int store_if_above(int cheap, Value value, int cost) {
    if (cost <= cheap || is_member(value)) return cost;
    store(value, graph::contiguous_strides(graph_[value].type.shape));
    return kLoadCost;
  }

  void store(Value value, const graph::Strides& strides) {
    const graph::Shape& shape = graph_[value].type.shape;
    const Window window = draft_.add_buffer(Buffer::Kind::Temporary, value, strides);
    Group map = group_over(Group::Kind::Map, shape);
    map.stores.push_back({{value, map.index()}, window});
    gather_inputs(map, value);
    preludes_.push_back(std::move(map));
    draft_.stored[value] = {step_, window};
  }

  // Notes what the group computes and loads on its way to the value.
  void gather_inputs(Group& group, Value value, std::optional<Value> reader = {}) {
    if (group.loads.contains(value) || std::ranges::count(group.computed, value) > 0) return;
    if (is_loaded(value)) {
      group.why_loaded.emplace(value, why_loaded(draft_, value, reader));
      group.loads.emplace(value, window_of(value));
      return;
    }
    group.computed.push_back(value);
    // A view that an earlier group took in is not what kept the two apart.
    if (!draft_.homes[value] || is_member(value)) reader = value;
    for (const Value operand : graph_[value].operands) gather_inputs(group, operand, reader);
  }

  Window window_of(Value value) {
    auto& stored = draft_.stored[value];
    if (!stored || stored->ready > step_) {
      const Home& home = draft_.homes[value].value();
      stored.reset();
      const graph::Strides strides = strides_at_home(draft_, draft_.group(home.step), home.element);
      draft_.store_at_home(value, draft_.add_buffer(Buffer::Kind::Temporary, value, strides));
    }
    return stored.value().window;
  }

  Draft& draft_;
  const graph::Graph& graph_;
  std::vector<int> users_;
  std::vector<std::vector<Value>> members_;  // by step

  // For the step in hand.
  size_t step_ = 0;
  std::map<std::pair<Value, bool>, int> costs_;
  std::vector<Element> adopted_;
  std::vector<Group> preludes_;
};

}  // namespace

void materialize(Draft& draft) { Materializer(draft).run(); }

}  // namespace fw::fusion
