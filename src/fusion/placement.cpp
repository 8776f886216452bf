#include "fusion/placement.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "fusion/layout.h"

namespace fw::fusion {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;
using sym::Expr;

Expr position(const Window& window, const Index& index) {
  return sym::join_digits(window.offset + offset_of(index, window.strides));
}

bool is_idle(const Graph& graph, const Group& group, const Store& store) {
  auto [value, index, per_row] = store.element;
  while (!group.loads.contains(value)) {
    if (kind(graph[value].op) != OpKind::View) return false;
    index = operand_index(graph, graph[value], index);
    value = graph[value].operands[0];
  }
  const Window& source = group.loads.at(value);
  return source.buffer == store.destination.buffer &&
         position(source, index) == position(store.destination, store.element.index);
}

// Whether a map reads the input nowhere but at the place that it is about to overwrite.
bool reads_only_own_place(const Graph& graph, const Group& group, Value input) {
  const Window& memory = group.loads.at(input);
  const Store& last = group.stores.back();
  const auto is_overwritten = [&](const Store& s) { return s.destination.buffer == memory.buffer; };
  if (!is_overwritten(last) || std::ranges::count_if(group.stores, is_overwritten) > 1)
    return false;

  // An element with no index is one that a gather or a concatenation picks.
  using Read = std::pair<Value, std::optional<Index>>;
  std::vector<Read> reads;
  reads.reserve(group.stores.size());
  for (const Store& store : group.stores)
    reads.emplace_back(store.element.value, store.element.index);
  for (size_t next = 0; next < reads.size(); ++next) {
    const auto [value, index] = reads[next];
    if (value == input &&
        (!index || position(memory, *index) != position(last.destination, last.element.index))) {
      return false;
    }
    if (group.loads.contains(value)) continue;
    const Node& node = graph[value];
    const bool moves = node.op == Op::Gather || node.op == Op::Concat;
    for (const Value operand : node.operands) {
      Read read{operand, moves ? std::nullopt : index};
      if (index && kind(node.op) == OpKind::View) read.second = operand_index(graph, node, *index);
      if (std::ranges::count(reads, read) == 0) reads.push_back(std::move(read));
    }
  }
  return true;
}

}  // namespace

Placement::Placement(Draft& draft, const std::set<Value>& in_place)
    : draft_(draft),
      graph_(*draft.graph),
      uses_(count_uses(graph_)),
      last_user_(graph_.nodes.size()),
      unbacked_(unbacked_symbols(graph_)) {
  for (Value value = 0; value < graph_.nodes.size(); ++value) {
    for (const Value operand : graph_[value].operands) last_user_[operand] = value;
  }
  for (const auto& [input, value] : graph_.writes) {
    if (in_place.contains(input)) replaced_.emplace(value, input);
  }
}

Window Placement::temporary(Value value) {
  return draft_.add_buffer(Buffer::Kind::Temporary, value, strides_like_source(draft_, value));
}

const Window& Placement::of(Value value) {
  // From the last user of a chain backward, so that a long one needs no deep recursion.
  std::vector<Value> chain = {value};
  while (!chosen_.contains(chain.back()) && uses_[chain.back()] == 1 && last_user_[chain.back()]) {
    const Op op = graph_[*last_user_[chain.back()]].op;
    if (op != Op::Concat && op != Op::Scatter) break;
    chain.push_back(*last_user_[chain.back()]);
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (chosen_.contains(chain.back())) continue;
    const std::optional<Window> window = wanted(chain.back());
    chosen_.emplace(chain.back(), window ? *window : temporary(chain.back()));
  }
  return chosen_.at(value);
}

const Window* Placement::chosen(Value value) const {
  const auto found = chosen_.find(value);
  return found == chosen_.end() ? nullptr : &found->second;
}

Window Placement::of_piece(Value concat, size_t number) {
  const Node& node = graph_[concat];
  const auto axis = static_cast<size_t>(node.attributes.axes.front());
  Window part = of(concat);
  std::vector<Expr>& starts = starts_.try_emplace(concat, 1, 0).first->second;
  while (starts.size() <= number)
    starts.push_back(starts.back() + graph_[node.operands[starts.size() - 1]].type.shape[axis]);
  part.offset = part.offset + starts[number] * part.strides[axis];
  return part;
}

std::optional<Window> Placement::wanted(Value value) {
  if (const auto input = replaced_.find(value); input != replaced_.end()) {
    if (const auto& memory = draft_.stored[input->second]) return memory->window;
  }
  const auto output = std::ranges::find(graph_.outputs, value, &graph::Output::value);
  if (output == graph_.outputs.end()) return wanted_by_user(value);
  return chosen_.emplace(value, draft_.add_buffer(Buffer::Kind::Shared, value, output->strides))
      .first->second;
}

std::optional<Window> Placement::wanted_by_user(Value value) {
  if (uses_[value] != 1 || !last_user_[value]) return std::nullopt;
  const Value user = *last_user_[value];
  const Node& node = graph_[user];
  const graph::Shape& shape = graph_[value].type.shape;
  const auto is_in = [](const graph::Shape& sizes, Expr symbol) {
    return std::ranges::any_of(sizes, [&](Expr size) { return sym::depends_on(size, symbol); });
  };
  const auto comes_later = [&](Expr s) { return is_in(node.type.shape, s) && !is_in(shape, s); };
  if (std::ranges::any_of(unbacked_, comes_later)) return std::nullopt;

  if (node.op == Op::Scatter && node.operands[0] == value) {
    tables_.insert(of(user).buffer);
    return of(user);
  }
  if (node.op == Op::Concat) {
    return of_piece(user, std::ranges::find(node.operands, value) - node.operands.begin());
  }
  if (node.op != Op::Reshape) return std::nullopt;
  // An output gets no buffer yet unless the value can be built in it.
  const auto output = std::ranges::find(graph_.outputs, user, &graph::Output::value);
  if (output != graph_.outputs.end() && !reshaped({{}, output->strides}, node.type.shape, shape))
    return std::nullopt;
  const std::optional<Window> window = wanted(user);
  return window ? reshaped(*window, node.type.shape, shape) : std::nullopt;
}

void drop_idle_copies(const Graph& graph, Plan& plan) {
  std::erase_if(plan.steps, [&](Step& step) {
    auto* group = std::get_if<Group>(&step);
    if (group == nullptr || group->kind != Group::Kind::Map) return false;
    std::erase_if(group->stores, [&](const Store& store) { return is_idle(graph, *group, store); });
    // The others may still read what such a store overwrites.
    std::ranges::stable_partition(group->stores, [&](const Store& store) {
      return plan.buffers[store.destination.buffer].kind != Buffer::Kind::Input;
    });
    return group->stores.empty();
  });
}

BufferId buffer_of_input(const Graph& graph, const Plan& plan, Value input) {
  return plan.inputs[std::ranges::find(graph.inputs, input) - graph.inputs.begin()];
}

bool writes_to(const Step& step, BufferId buffer) {
  const auto* group = std::get_if<Group>(&step);
  const auto goes_there = [&](const Store& store) { return store.destination.buffer == buffer; };
  return group != nullptr && ((group->result && group->result->buffer == buffer) ||
                              std::ranges::any_of(group->stores, goes_there));
}

bool may_update_in_place(const Graph& graph, const Plan& plan, Value input) {
  const BufferId buffer = buffer_of_input(graph, plan, input);
  bool has_changed = false;
  for (const Step& step : plan.steps) {
    if (const auto* statement = std::get_if<Statement>(&step)) {
      // After a broken assumption, the caller may run another program on the same inputs.
      const bool needs_it = std::ranges::count(statement->operands, buffer) > 0 ||
                            graph[statement->node].attributes.failure == Failure::Assumption;
      if (has_changed && needs_it) return false;
      continue;
    }
    const auto& group = std::get<Group>(step);
    has_changed = has_changed || writes_to(step, buffer);
    if (has_changed && group.loads.contains(input) &&
        (group.kind != Group::Kind::Map || !reads_only_own_place(graph, group, input))) {
      return false;
    }
  }
  return true;
}

}  // namespace fw::fusion
