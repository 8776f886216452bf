#include "lower/repeats.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/format.h"
#include "base/interruption.h"

namespace fw::lower {
namespace {

using fusion::BufferId;
using fusion::Group;
using graph::Value;

// Some groups and the nodes that they touch. Values, buffers and size symbols are numbered from 0.
struct Excerpt {
  graph::Graph graph;
  std::vector<Group> groups;

  bool operator==(const Excerpt& other) const {
    const auto meaning = [](const graph::Node& node) {
      return std::tie(node.op, node.type, node.operands, node.attributes);
    };
    return groups == other.groups &&
           std::ranges::equal(graph.nodes, other.graph.nodes, {}, meaning, meaning);
  }
};

struct ExcerptHash {
  size_t operator()(const Excerpt& excerpt) const {
    size_t hash = 0;
    const auto add = [&](size_t part) { hash = hash * 31 + part; };
    for (const graph::Node& node : excerpt.graph.nodes) {
      add(static_cast<size_t>(node.op));
      for (const Expr size : node.type.shape) add(std::hash<Expr>()(size));
      for (const Expr size : node.attributes.sizes) add(std::hash<Expr>()(size));
      if (node.attributes.data.size() > sizeof(int64_t)) continue;
      for (const std::byte part : node.attributes.data) add(std::to_integer<size_t>(part));
    }
    for (const Group& group : excerpt.groups) {
      for (const fusion::Store& store : group.stores)
        add(std::hash<Expr>()(store.destination.offset));
    }
    return hash;
  }
};

// Whether a group may compute the op on the way to its anchor or its stores.
bool is_fusible(graph::Op op) {
  using enum graph::OpKind;
  switch (kind(op)) {
    case Source: return op != graph::Op::Input;
    case Elementwise:
    case Math:
    case Rotation:
    case View:
    case Gather:
    case Concat: return true;
    case Reduction:
    case Matmul:
    case Convolution:
    case Attention:
    case Irregular:
    case Effect:
    case Call:
    case Result: break;
  }
  return false;
}

// The correspondence between some of a plan's groups and their excerpt.
class Numbering {
 public:
  Numbering(const graph::Graph& graph, std::vector<Group> groups, const sym::Map<Expr>& kept)
      : kept_(&kept) {
    for (const Group& group : groups) collect(graph, group);
    for (const auto& [value, is_computed] : touched_) values_.push_back(value);
    for (const auto& [value, is_computed] : touched_) add_node(graph[value], is_computed);
    for (Group& group : groups) renumber(group);
    excerpt.groups = std::move(groups);
  }

  Excerpt excerpt;

  [[nodiscard]] fusion::Plan plan() const {
    return {.buffers = std::vector<fusion::Buffer>(buffers_.size()),
            .steps = {excerpt.groups.begin(), excerpt.groups.end()}};
  }

  // With the plan's own numbers. The excerpt's workspaces are to follow `first_workspace`.
  [[nodiscard]] std::vector<Launch> restored(std::vector<Launch> launches,
                                             BufferId first_workspace) const {
    for (Launch& launch : launches) {
      for (auto& [buffer, is_written] : launch.kernel.buffers) {
        buffer = buffer < buffers_.size() ? buffers_[buffer]
                                          : first_workspace + buffer - buffers_.size();
      }
      for (Expr& size : launch.kernel.sizes) size = restored(size);
      launch.kernel.tasks = restored(launch.kernel.tasks);
      launch.kernel.scratch_bytes = restored(launch.kernel.scratch_bytes);
      for (Check& check : launch.checks)
        check = {check.kind, values_.at(check.node), restored(check.extent)};
    }
    return launches;
  }

  [[nodiscard]] Expr restored(Expr size) const { return substitute(size, originals_); }

 private:
  void collect(const graph::Graph& graph, const Group& group) {
    std::set<Value> anchors;
    if (group.anchor) anchors.insert(*group.anchor);
    for (const fusion::Reduction& reduction : group.reductions) anchors.insert(reduction.value);
    std::vector<Value> waiting = group.computed;
    waiting.insert(waiting.end(), anchors.begin(), anchors.end());
    for (const fusion::Store& store : group.stores) waiting.push_back(store.element.value);
    for (const auto& [value, window] : group.loads) waiting.push_back(value);

    std::set<Value> seen;
    while (!waiting.empty()) {
      const Value value = waiting.back();
      waiting.pop_back();
      if (!seen.insert(value).second) continue;
      const graph::Node& node = graph[value];
      const bool is_computed = anchors.contains(value) || node.op == graph::Op::Constant ||
                               (is_fusible(node.op) && !group.loads.contains(value));
      touched_[value] |= is_computed;
      if (is_computed) waiting.insert(waiting.end(), node.operands.begin(), node.operands.end());
    }
  }

  void add_node(const graph::Node& node, bool is_computed) {
    graph::Node& added =
        excerpt.graph.nodes.emplace_back(is_computed ? node : graph::Node{.type = node.type});
    for (Value& operand : added.operands) renumber(operand);
    replace_sizes(added, [&](Expr size) { return renamed(size); });
  }

  // Each layer's KV cache has a length of its own, for example.
  Expr renamed(Expr size) {
    for (const Expr symbol : symbols(size)) {
      if (names_.contains(symbol) || kept_->contains(symbol)) continue;
      if (is_index(symbol)) {
        names_.emplace(symbol, sym::index(symbol.name(), renamed(extent(symbol))));
        continue;
      }
      const Expr name = sym::symbol(fmt::format(".size{}", originals_.size()), bounds(symbol));
      names_.emplace(symbol, name);
      originals_.emplace(name, symbol);
    }
    return substitute(size, names_);
  }

  void rename(std::vector<Expr>& sizes) {
    for (Expr& size : sizes) size = renamed(size);
  }

  void renumber(Value& value) const {
    value = std::ranges::lower_bound(values_, value) - values_.begin();
  }

  void renumber(fusion::Window& window) {
    const size_t number = std::ranges::find(buffers_, window.buffer) - buffers_.begin();
    if (number == buffers_.size()) buffers_.push_back(window.buffer);
    window.buffer = number;
    window.offset = renamed(window.offset);
    rename(window.strides);
  }

  void renumber(Group& group) {
    if (group.anchor) renumber(*group.anchor);
    for (fusion::Axis& axis : group.axes)
      axis = {renamed(axis.index), renamed(axis.extent), axis.reduced};
    for (fusion::Reduction& reduction : group.reductions) {
      renumber(reduction.value);
      rename(reduction.operand_index);
    }
    for (Value& value : group.computed) renumber(value);
    for (auto& [original, window] : std::exchange(group.loads, {})) {
      Value value = original;
      renumber(value);
      renumber(window);
      group.loads.emplace(value, std::move(window));
    }
    for (fusion::Store& store : group.stores) {
      renumber(store.element.value);
      rename(store.element.index);
      renumber(store.destination);
    }
    if (group.result) renumber(*group.result);
    group.why_loaded.clear();
  }

  const sym::Map<Expr>* kept_;
  sym::Map<Expr> names_;
  sym::Map<Expr> originals_;
  std::map<Value, bool> touched_;  // with whether any of the groups needs more than its type
  std::vector<Value> values_;      // by their numbers in the excerpt
  std::vector<BufferId> buffers_;  // likewise
};

// The numbers of the steps. Siblings share their packed operands, so they are lowered together.
std::vector<std::vector<size_t>> runs_of_siblings(const fusion::Plan& plan) {
  std::vector<std::vector<size_t>> runs;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const auto* group = std::get_if<Group>(&plan.steps[step]);
    if (group == nullptr) continue;
    if (runs.empty() || !group->is_sibling) runs.emplace_back();
    runs.back().push_back(step);
  }
  return runs;
}

}  // namespace

Schedule schedule_without_repeats(const graph::Graph& graph, const fusion::Plan& plan,
                                  const sym::Map<Expr>& kept, const Scheduler& schedule) {
  Schedule result{.launches = std::vector<std::vector<Launch>>(plan.steps.size())};
  std::unordered_map<Excerpt, Schedule, ExcerptHash> known;
  for (const std::vector<size_t>& run : runs_of_siblings(plan)) {
    allow_interruption();
    std::vector<Group> groups;
    groups.reserve(run.size());
    for (const size_t step : run) groups.push_back(std::get<Group>(plan.steps[step]));
    const Numbering numbering(graph, std::move(groups), kept);
    const auto [entry, is_new] = known.try_emplace(numbering.excerpt);
    Schedule& part = entry->second;
    if (is_new) part = schedule(numbering.excerpt.graph, numbering.plan());

    const BufferId first_workspace = plan.buffers.size() + result.workspaces.size();
    for (size_t i = 0; i < run.size(); ++i)
      result.launches[run[i]] = numbering.restored(part.launches[i], first_workspace);
    for (const auto& [dtype, elements] : part.workspaces)
      result.workspaces.push_back({dtype, numbering.restored(elements)});
  }
  return result;
}

}  // namespace fw::lower
