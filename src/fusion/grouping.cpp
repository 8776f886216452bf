// Fusion's first stage: one walk over the graph that forms the groups. See draft.h.
//
// A node joins a group if it needs exactly one element of that group's values at each point, and
// everything else that it reads is ready before the group runs. Since that group is always the
// latest one that the node depends on, joining can never make a cycle.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "fusion/checks.h"
#include "fusion/draft.h"
#include "fusion/piecewise.h"
#include "fusion/placement.h"
#include "fusion/prologues.h"

namespace fw::fusion {
namespace {

using graph::Node;
using graph::Op;
using graph::OpKind;
using graph::Value;
using sym::Expr;

// Bounds the size of a kernel, and the depth of every recursion over one.
constexpr int kLongestChain = 200;
// Each reshape that merges or splits axes may double the size of an index.
constexpr int kMostRegroupings = 6;
// Each reduction in a sweep takes several registers.
constexpr size_t kMostTwins = 4;

bool regroups(const graph::Graph& graph, const Node& node) {
  const auto long_axes = [](graph::Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  return node.op == Op::Reshape &&
         long_axes(node.type.shape) != long_axes(graph[node.operands[0]].type.shape);
}

// The length of the longest path from memory to a value, in nodes and in regrouping reshapes.
struct Chain {
  int nodes = 0;
  int regroupings = 0;

  [[nodiscard]] bool is_full() const {
    return nodes >= kLongestChain || regroupings >= kMostRegroupings;
  }
};

class Grouper {
 public:
  Grouper(Draft& draft, const Options& options, const Updating& updating)
      : with_siblings_(options.with_siblings),
        draft_(draft),
        graph_(*draft.graph),
        updating_(updating),
        placement_(draft, updating.in_place),
        ready_(graph_.nodes.size()),
        chains_(graph_.nodes.size()),
        widens_for_matmul_(find_widenings(graph_)),
        is_term_(find_terms(graph_)),
        piecewise_(options.piecewise ? find_piecewise(graph_)
                                     : std::vector<bool>(graph_.nodes.size())) {}

  void run() {
    std::multimap<Value, size_t> output_numbers;
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      output_numbers.emplace(graph_.outputs[i].value, i);
    }
    draft_.plan.outputs.resize(graph_.outputs.size());

    for (Value value = 0; value < graph_.nodes.size(); ++value) {
      visit(value);
      for (auto [it, end] = output_numbers.equal_range(value); it != end; ++it) {
        draft_.plan.outputs[it->second] = output_buffer(graph_.outputs[it->second]);
      }
    }
    for (const Value input : graph_.inputs) {
      draft_.plan.inputs.push_back(draft_.stored[input].value().window.buffer);
    }
    add_writes();
  }

 private:
  void visit(Value value) {
    const Node& node = graph_[value];
    for (const Value operand : node.operands) {
      ready_[value] = std::max(ready_[value], ready_[operand]);
    }
    if (reads_late_size(node)) ready_[value] = std::max(ready_[value], after_binding_);
    if (updating_.checked.contains(value)) add_check(value);

    switch (kind(node.op)) {
      case OpKind::Source: add_source(value); break;
      case OpKind::Elementwise:
      case OpKind::Math: add_elementwise(value); break;
      case OpKind::View: join(value, view_place(value)); break;
      case OpKind::Gather: break;
      case OpKind::Concat: add_concat(value); break;
      case OpKind::Reduction: add_reduction(value); break;
      case OpKind::Rotation: add_rotation(value); break;
      case OpKind::Matmul: add_matmul(value); break;
      case OpKind::Attention: start_group(value, Group::Kind::Attention).anchor = value; break;
      case OpKind::Convolution: start_group(value, Group::Kind::Convolution).anchor = value; break;
      case OpKind::Irregular: add_irregular(value); break;
      case OpKind::Effect:
      case OpKind::Call: add_statement(value); break;
      case OpKind::Result: add_result(value); break;
    }
    if (!draft_.stored[value] && !is_statement(node.op)) limit_chain(value);
  }

  [[nodiscard]] bool any_is_unbacked(const std::vector<Expr>& sizes) const {
    return std::ranges::any_of(sizes, [&](Expr size) {
      return std::ranges::any_of(unbacked_, [&](Expr s) { return sym::depends_on(size, s); });
    });
  }

  [[nodiscard]] bool reads_late_size(const Node& node) const {
    return any_is_unbacked(node.type.shape) || any_is_unbacked(node.attributes.sizes);
  }

  [[nodiscard]] bool is_late(const Window& window) const {
    return any_is_unbacked(graph_[draft_.plan.buffers[window.buffer].value].type.shape) ||
           any_is_unbacked(window.strides) || any_is_unbacked({window.offset});
  }

  // The home of `operand`, if `user` may be computed there. Work never moves ahead of a statement,
  // which may be checking that it is safe.
  const Home* open_home(Value operand, Value user) {
    const auto& home = draft_.homes[operand];
    if (!home) return nullptr;
    if (home->step < after_statement_) {
      refuse(user, "a call, a check or the reading of a size lies between them");
    } else if (chains_[operand].is_full()) {
      refuse(user, "the first kernel is as long as one may be");
    } else if (home->step + 1 == ready_[user]) {
      return &*home;
    }
    return nullptr;
  }

  std::nullopt_t refuse(Value user, std::string_view reason) {
    draft_.refusals.emplace(user, reason);
    return std::nullopt;
  }

  void add_elementwise(Value value) {
    if (is_kept(graph_[value])) {
      refuse(value, "a matmul wants it in another layout");
      start_group(value, Group::Kind::Map);
    } else {
      join(value, elementwise_place(value));
    }
  }

  std::optional<Element> elementwise_place(Value value) {
    if (widens_for_matmul_[value]) return refuse(value, "a matmul multiplies it as bytes");
    std::optional<Element> place;
    size_t others_ready = 0;
    for (const Value operand : graph_[value].operands) {
      if (ready_[operand] < ready_[value]) {
        others_ready = std::max(others_ready, ready_[operand]);
        continue;
      }
      const Home* home = open_home(operand, value);
      if (home == nullptr) return std::nullopt;
      if (is_term_[value] && draft_.group(home->step).kind != Group::Kind::Rows)
        return std::nullopt;
      const Element& element = home->element;
      if (place && (place->index != element.index || place->per_row != element.per_row)) {
        return refuse(value, "it is read at two positions at once");
      }
      place = element;
    }
    if (place && others_ready > eldest(ready_[value] - 1)) {
      return refuse(value, "it is combined with a sibling, which runs at the same time");
    }
    return place;
  }

  std::optional<Element> view_place(Value value) {
    const Node& node = graph_[value];
    const Home* home = open_home(node.operands.front(), value);
    if (home == nullptr || node.op == Op::Slice || node.op == Op::Windows) return std::nullopt;
    const graph::Shape& from = graph_[node.operands.front()].type.shape;
    Element place = home->element;
    if (node.op == Op::Reshape) {
      place.index = reshape_index(place.index, from, node.type.shape);
    } else if (node.op == Op::Permute) {
      for (size_t axis = 0; axis < from.size(); ++axis) {
        place.index[axis] = home->element.index[node.attributes.axes[axis]];
      }
    } else if (!spread_over_row(place, from, node.type.shape, draft_.group(home->step))) {
      return std::nullopt;
    }
    return place;
  }

  // A broadcast stays in a group if it takes one value per row back to the whole row.
  static bool spread_over_row(Element& place, const graph::Shape& from, const graph::Shape& to,
                              const Group& group) {
    if (!place.per_row) return false;
    std::vector<Axis> row = group.axes;
    std::erase_if(row, [](const Axis& axis) { return !axis.reduced || axis.extent == 1; });
    size_t used = 0;
    for (size_t axis = 0; axis < to.size(); ++axis) {
      if (from[axis] == to[axis]) continue;
      if (used == row.size() || row[used].extent != to[axis]) return false;
      place.index[axis] = row[used++].index;
    }
    place.per_row = false;
    return used == row.size();
  }

  void join(Value value, std::optional<Element> place) {
    if (!place) return;
    place->value = value;
    draft_.homes[value] = {ready_[value] - 1, std::move(*place)};
  }

  size_t add_step(Step step) {
    draft_.plan.steps.push_back(std::move(step));
    return draft_.plan.steps.size() - 1;
  }

  Group& start_group(Value value, Group::Kind kind) {
    const size_t step = add_step(group_over(kind, graph_[value].type.shape));
    draft_.homes[value] = {step, {value, draft_.group(step).index()}};
    ready_[value] = step + 1;
    return draft_.group(step);
  }

  // The step at which a group's run of siblings starts.
  [[nodiscard]] size_t eldest(size_t step) const {
    while (draft_.group(step).is_sibling) --step;
    return step;
  }

  void add_matmul(Value value) {
    const size_t step = draft_.plan.steps.size();
    const Group* previous = step == 0 ? nullptr : std::get_if<Group>(&draft_.plan.steps[step - 1]);
    const bool is_sibling = with_siblings_ && previous != nullptr &&
                            previous->kind == Group::Kind::Matmul &&
                            share_an_operand(graph_[*previous->anchor], graph_[value]) &&
                            ready_[value] <= eldest(step - 1);
    Group& group = start_group(value, Group::Kind::Matmul);
    group.anchor = value;
    group.is_sibling = is_sibling;
  }

  void add_reduction(Value value) {
    const Node& node = graph_[value];
    const Value operand = node.operands.front();
    const auto is_reduced = [&](size_t axis) {
      return std::ranges::count(node.attributes.axes, static_cast<int64_t>(axis)) > 0;
    };

    const Home* home = open_home(operand, value);
    Home place;
    if (home != nullptr && reduces_same_rows(*home, is_reduced)) {
      place = *home;
    } else if (const auto twin = find_twin(value)) {
      place = {twin->step, {.index = twin->index}};
    } else {
      Group group = group_over(Group::Kind::Rows, graph_[operand].type.shape);
      for (const int64_t axis : node.attributes.axes) group.axes[axis].reduced = true;
      place.element.index = group.index();
      place.step = add_step(std::move(group));
    }

    const Index operand_index = std::exchange(place.element.index, {});
    for (size_t axis = 0; axis < operand_index.size(); ++axis) {
      if (!is_reduced(axis)) place.element.index.push_back(operand_index[axis]);
    }
    draft_.group(place.step).reductions.push_back({value, operand_index});
    draft_.homes[value] = {place.step, {value, place.element.index, true}};
    ready_[value] = place.step + 1;
  }

  // Its schedule runs vectors of whole blocks along the group's rows.
  void add_rotation(Value value) {
    const Home* home = open_home(graph_[value].operands.front(), value);
    if (home != nullptr && has_same_rows(*home)) {
      join(value, home->element);
    } else {
      start_group(value, Group::Kind::Rows).axes.back().reduced = true;
    }
  }

  // Whether the rows of its group are those of its last axis, in their order.
  [[nodiscard]] bool has_same_rows(const Home& home) const {
    const Index& index = home.element.index;
    const auto is_last = [&](size_t axis) { return axis + 1 == index.size(); };
    const auto is_row = [&](const Axis& axis) { return axis.index == index.back(); };
    return reduces_same_rows(home, is_last) &&
           std::ranges::any_of(draft_.group(home.step).axes, is_row);
  }

  struct Twin {
    size_t step;
    Index index;  // of its operand
  };

  // A reduction in the latest group that runs over the same axes of the same data, as the gradients
  // of a norm's weight and bias do. One sweep can then serve both.
  [[nodiscard]] std::optional<Twin> find_twin(Value value) const {
    const size_t steps = draft_.plan.steps.size();
    if (steps == after_statement_ || ready_[value] >= steps) return std::nullopt;
    const Group& group = draft_.group(steps - 1);
    if (group.reductions.size() >= kMostTwins) return std::nullopt;
    const Node& node = graph_[value];
    std::set<Value> ours;
    collect_sources(graph_, node.operands.front(), ours);
    for (const auto& [other, index] : group.reductions) {
      const Value operand = graph_[other].operands.front();
      std::set<Value> theirs;
      collect_sources(graph_, operand, theirs);
      if (graph_[other].attributes.axes == node.attributes.axes &&
          graph_[operand].type.shape == graph_[node.operands.front()].type.shape &&
          std::ranges::any_of(theirs, [&](Value x) { return ours.contains(x); })) {
        return Twin{steps - 1, index};
      }
    }
    return std::nullopt;
  }

  bool reduces_same_rows(const Home& operand, const auto& is_reduced) const {
    const Group& group = draft_.group(operand.step);
    if (group.kind != Group::Kind::Rows || operand.element.per_row) return false;
    const graph::Shape& shape = graph_[operand.element.value].type.shape;
    for (const bool reduced : {false, true}) {
      Expr ours = 1;
      Expr theirs = 1;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (is_reduced(axis) != reduced) continue;
        ours = ours * shape[axis];
        const auto crosses = [&](const Axis& other) {
          return other.reduced != reduced && other.extent != 1 &&
                 sym::depends_on(operand.element.index[axis], other.index);
        };
        if (std::ranges::any_of(group.axes, crosses)) return false;
      }
      for (const Axis& axis : group.axes) {
        if (axis.reduced == reduced) theirs = theirs * axis.extent;
      }
      if (ours != theirs) return false;
    }
    return true;
  }

  // Winograd's tiles are a few pixels wide, so only their filters fill vectors.
  [[nodiscard]] bool would_scatter(const Home& home, const Window& destination) const {
    const Group& group = draft_.group(home.step);
    if (!group.anchor || graph_[*group.anchor].op != Op::Winograd) return false;
    const Expr filter = group.axes.back().index;
    return !filter.constant() &&
           sym::coefficient(offset_of(home.element.index, destination.strides), filter) != Expr(1);
  }

  // Has some group store the value. Returns the first step that can read it there.
  size_t place(Value value, const Window& destination) {
    const auto& home = draft_.homes[value];
    const bool sizes_known = home && (home->step >= after_binding_ || !is_late(destination));
    if (!home && !draft_.stored[value]) {
      start_group(value, Group::Kind::Map);
    } else if (!sizes_known || would_scatter(*home, destination)) {
      return add_copy(value, destination);
    }
    draft_.store_at_home(value, destination);
    return draft_.homes[value].value().step + 1;
  }

  // Like `place`, for a destination that will be overwritten, where other readers of the value must
  // not find it.
  size_t place_unseen(Value value, const Window& destination) {
    const std::optional<Stored> before = draft_.stored[value];
    const size_t ready = place(value, destination);
    draft_.stored[value] = before;
    return ready;
  }

  size_t add_copy(Value value, const Window& destination) {
    Group copy = group_over(Group::Kind::Map, graph_[value].type.shape);
    copy.stores.push_back({{value, copy.index()}, destination});
    return add_step(std::move(copy)) + 1;
  }

  void put_in_memory(Value value, const Window& window, size_t ready) {
    draft_.stored[value] = {ready, window};
    ready_[value] = ready;
  }

  // Ends a chain that has grown too long by storing it, so that its users start afresh.
  void limit_chain(Value value) {
    const auto& home = draft_.homes[value];
    Chain& chain = chains_[value];
    for (const Value operand : graph_[value].operands) {
      const auto& other = draft_.homes[operand];
      const bool loaded = draft_.stored[operand] || other;
      if (!loaded || (home && other && home->step == other->step)) {
        chain.nodes = std::max(chain.nodes, chains_[operand].nodes + 1);
        chain.regroupings = std::max(chain.regroupings, chains_[operand].regroupings);
      }
    }
    if (regroups(graph_, graph_[value])) ++chain.regroupings;
    if (!chain.is_full()) return;
    const Window window = placement_.temporary(value);
    put_in_memory(value, window, place(value, window));
  }

  // The op is then computed in no group before its check.
  void add_check(Value value) {
    const Value first = checked_operands(graph_, graph_[value]).front();
    Group group = group_over(Group::Kind::Check, graph_[first].type.shape);
    group.anchor = value;
    ready_[value] = add_step(std::move(group)) + 1;
  }

  void add_source(Value value) {
    const Node& node = graph_[value];
    if (node.op == Op::Input) {
      put_in_memory(value, draft_.add_buffer(Buffer::Kind::Input, value, node.attributes.strides),
                    0);
    } else if (node.op == Op::Constant && node.type.elements() != 1) {
      const graph::Strides strides = graph::contiguous_strides(node.type.shape);
      put_in_memory(value, draft_.add_buffer(Buffer::Kind::Constant, value, strides), 0);
    }
  }

  // Each piece is stored straight into its part of the result, by the group that computes it.
  void add_concat(Value value) {
    const std::vector<Value>& pieces = graph_[value].operands;
    const auto has_home = [&](Value piece) { return draft_.homes[piece].has_value(); };
    if (piecewise_[value] && std::ranges::none_of(pieces, has_home)) return;
    size_t ready = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const Window part = placement_.of_piece(value, i);
      ready = std::max(ready, placement_.is_scattered_on(part) ? place_unseen(pieces[i], part)
                                                               : place(pieces[i], part));
    }
    put_in_memory(value, placement_.of(value), ready);
  }

  void add_irregular(Value value) {
    const Node& node = graph_[value];
    const auto shape_of = [&](size_t operand) { return graph_[node.operands[operand]].type.shape; };
    Group group;
    switch (node.op) {
      case Op::Scatter: group = group_over(Group::Kind::Scatter, shape_of(1)); break;
      case Op::Repeat: group = group_over(Group::Kind::Repeat, shape_of(0)); break;
      case Op::Scan: group = group_over(Group::Kind::Scan, node.type.shape); break;
      case Op::Argsort: group = group_over(Group::Kind::Sort, node.type.shape); break;
      default: group = group_over(Group::Kind::AttentionGradient, node.type.shape);
    }
    group.result = placement_.of(value);
    if (node.op == Op::Scatter) place_unseen(node.operands[0], *group.result);
    group.anchor = value;
    const Window result = *group.result;
    put_in_memory(value, result, add_step(std::move(group)) + 1);
  }

  // The buffer that the value fills, if the host can take it as it is.
  [[nodiscard]] std::optional<BufferId> host_buffer(Value value,
                                                    const graph::Strides& strides) const {
    const auto& stored = draft_.stored[value];
    if (!stored) return std::nullopt;
    const Buffer& buffer = draft_.plan.buffers[stored->window.buffer];
    const bool visible =
        buffer.kind != Buffer::Kind::Temporary && buffer.kind != Buffer::Kind::Constant;
    const bool fits = buffer.strides == strides || graph_[value].type.dtype == DType::Opaque;
    if (!visible || !fits || buffer.value != value) return std::nullopt;
    return stored->window.buffer;
  }

  BufferId fresh_host_buffer(Value value, const graph::Strides& strides) {
    if (graph_[value].type.dtype == DType::Opaque) {
      throw Unsupported("an opaque tensor cannot be copied" + at_line(graph_[value].location));
    }
    const Window window = draft_.add_buffer(Buffer::Kind::Shared, value, strides);
    place(value, window);
    return window.buffer;
  }

  BufferId output_buffer(const graph::Output& output) {
    const auto existing = host_buffer(output.value, output.strides);
    const bool fresh = existing && draft_.plan.buffers[*existing].kind != Buffer::Kind::Input &&
                       returned_.insert(*existing).second;
    if (fresh) return *existing;
    // What the output reshapes may have been built in its buffer already.
    const Window* built = placement_.chosen(output.value);
    if (built != nullptr && graph_[output.value].op == Op::Reshape &&
        built->strides == output.strides && returned_.insert(built->buffer).second) {
      place(output.value, *built);
      return built->buffer;
    }
    const BufferId buffer = fresh_host_buffer(output.value, output.strides);
    returned_.insert(buffer);
    return buffer;
  }

  BufferId operand_buffer(const Node& statement, size_t i) {
    const Value operand = statement.operands[i];
    if (statement.op == Op::Bind) {
      if (!draft_.stored[operand]) place(operand, placement_.temporary(operand));
      return draft_.stored[operand].value().window.buffer;
    }
    // A loop that runs no step returns the very tensors that it was to replace.
    const bool carried =
        statement.op == Op::Loop && i < statement.attributes.regions[1]->outputs.size();
    const graph::Strides& strides = statement.attributes.operand_strides[i];
    const auto existing = carried ? std::nullopt : host_buffer(operand, strides);
    return existing ? *existing : fresh_host_buffer(operand, strides);
  }

  void add_statement(Value value) {
    const Node& node = graph_[value];
    Statement statement{.node = value};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      statement.operands.push_back(operand_buffer(node, i));
    }
    after_statement_ = ready_[value] = add_step(std::move(statement)) + 1;
    for (const Expr symbol : node.attributes.binds) {
      unbacked_.push_back(symbol);
      after_binding_ = after_statement_;
    }
  }

  void add_result(Value value) {
    const Node& node = graph_[value];
    const size_t ready = ready_[node.operands.front()];
    const auto number = static_cast<size_t>(node.attributes.number);
    auto& results = std::get<Statement>(draft_.plan.steps[ready - 1]).results;
    // A result that nothing reads stays with the call's own opaque value.
    while (results.size() <= number) {
      results.push_back(draft_.add_buffer(Buffer::Kind::Result, node.operands.front(), {}).buffer);
    }
    draft_.plan.buffers[results[number]] = {Buffer::Kind::Result, value, node.attributes.strides};
    put_in_memory(value, {results[number], node.attributes.strides}, ready);
  }

  // A new value that cannot go straight over its input waits in a buffer of its own until the end.
  void add_writes() {
    std::vector<std::pair<graph::Write, Window>> waiting;
    std::vector<graph::Write> direct;
    for (const graph::Write& write : graph_.writes) {
      if (updating_.in_place.contains(write.input) && !draft_.homes[write.value]) {
        direct.push_back(write);
      } else {
        place(write.value, waiting.emplace_back(write, placement_.temporary(write.value)).second);
      }
    }
    const auto memory_of = [&](Value input) { return draft_.stored[input].value().window; };
    std::ranges::sort(direct, {}, &graph::Write::value);
    for (const auto& [input, value] : direct) {
      draft_.homes[value] ? add_copy(value, memory_of(input)) : place(value, memory_of(input));
    }
    for (const auto& [write, source] : waiting) {
      draft_.group(add_copy(write.value, memory_of(write.input)) - 1)
          .loads.emplace(write.value, source);
    }
  }

  bool with_siblings_;
  Draft& draft_;
  const graph::Graph& graph_;
  const Updating& updating_;
  Placement placement_;
  std::vector<size_t> ready_;  // for each value, the number of steps that must run before its use
  std::vector<Chain> chains_;
  std::vector<bool> widens_for_matmul_;
  std::vector<bool> is_term_;
  std::vector<bool> piecewise_;
  size_t after_statement_ = 0;  // the step after the last statement so far
  size_t after_binding_ = 0;    // and after the last one that binds a size
  std::vector<Expr> unbacked_;  // so far
  std::set<BufferId> returned_;
};

}  // namespace

void form_groups(Draft& draft, const Options& options, const Updating& updating) {
  Grouper(draft, options, updating).run();
}

}  // namespace fw::fusion
