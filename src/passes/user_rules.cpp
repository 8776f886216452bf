#include "passes/user_rules.h"

#include <algorithm>
#include <list>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "base/format.h"
#include "graph/text.h"
#include "passes/add_checks.h"
#include "passes/graph_pattern.h"
#include "passes/inspect.h"
#include "passes/simplify.h"
#include "passes/splice.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Type;
using graph::Value;

// A rewrite may travel the graph's length, one node in each round. These bound the rest.
constexpr size_t kSpareRounds = 64;
constexpr size_t kMostGrowth = 16;
constexpr size_t kLeastRoom = 4096;

// A rule's pattern goes through the same simplifications as the graph that it is to match.
Graph simplified(Graph graph, const Journal& journal) {
  Journal aside(journal.disabled());
  simplify(graph, aside);
  return graph;
}

// A user's rule, traced for one list of types.
class Instance {
 public:
  Instance(const UserRule& rule, std::vector<Type> given, const Journal& journal)
      : types(std::move(given)), rule_(&rule), source_(rule.pattern(types)) {
    if (source_) pattern = exact_pattern(*source_ = simplified(std::move(*source_), journal));
  }
  Instance(const Instance&) = delete;  // the pattern points into the source
  Instance& operator=(const Instance&) = delete;

  // Null if the rule's guard says no.
  const Graph* replacement() {
    if (!std::exchange(is_traced_, true)) {
      Journal aside({});
      replacement_ = rule_->replacement(types);
      if (replacement_) add_checks(*replacement_, aside);
    }
    return replacement_ ? &*replacement_ : nullptr;
  }

  const std::vector<Type> types;
  std::optional<GraphPattern> pattern;

 private:
  const UserRule* rule_;
  std::optional<Graph> source_;
  bool is_traced_ = false;
  std::optional<Graph> replacement_;
};

struct Application {
  const std::string* name;
  const Graph* replacement;
  std::vector<Value> inputs;
  Value core;
  std::vector<Value> tail;
};

class Matcher {
 public:
  Matcher(const UserRule& rule, const Journal& journal) : rule_(&rule), journal_(&journal) {
    for (const Graph& sketch : rule.sketches) {
      GraphPattern pattern = loose_pattern(simplified(sketch, journal));
      if (pattern.root->op) sketches_.push_back(std::move(pattern));
    }
    if (sketches_.empty()) {
      throw InvalidInput(fmt::format("the pattern of the rule {} computes nothing", rule.name));
    }
  }

  std::optional<Application> match(const Graph& graph, Value root) {
    std::optional<Application> found;
    for (const GraphPattern& sketch : sketches_) {
      const auto confirm = [&](const Match& loose) {
        return std::ranges::any_of(readings(loose, sketch), [&](const Reading& reading) {
          return (found = match_exactly(graph, root, reading)).has_value();
        });
      };
      if (Match(graph, graph[root], Skip::ReshapesAndBroadcasts).search(sketch.root, confirm))
        break;
    }
    return found;
  }

 private:
  // Values for the variables, and the shapes in which to see them.
  struct Reading {
    std::vector<Value> values;
    std::vector<Type> types;
  };

  // The user's code may have seen a value as it was made, as it is read, or as a matrix.
  static std::vector<Reading> readings(const Match& loose, const GraphPattern& sketch) {
    const Graph& graph = loose.graph();
    std::vector<Reading> all(3);
    for (const Pattern& variable : sketch.variables) {
      if (!loose.find(variable)) return {};
      Value read = loose.as_read(variable);
      if (graph[read].op == Op::Broadcast) read = graph[read].operands[0];
      for (const auto& [i, value] : {std::pair(0, loose[variable]), {1, read}, {2, read}}) {
        all[i].values.push_back(value);
        all[i].types.push_back(graph[value].type);
      }
      graph::Shape& shape = all[2].types.back().shape;
      if (shape.size() > 2)
        shape = {sym::product(std::span(shape).first(shape.size() - 1)), shape.back()};
    }
    return all;
  }

  std::optional<Application> match_exactly(const Graph& graph, Value root, const Reading& reading) {
    auto instance = std::ranges::find(instances_, reading.types, &Instance::types);
    if (instance == instances_.end())
      instance = instances_.emplace(instance, *rule_, reading.types, *journal_);
    const std::optional<GraphPattern>& pattern = instance->pattern;
    if (!pattern || !pattern->root->op) return std::nullopt;

    Match exact(graph, graph[root], Skip::Reshapes);
    for (size_t i = 0; i < reading.values.size(); ++i)
      exact.pin(pattern->variables[i], reading.values[i]);
    if (!exact.search(pattern->root) || instance->replacement() == nullptr) return std::nullopt;
    return Application{&rule_->name, instance->replacement(), reading.values, root};
  }

  const UserRule* rule_;
  const Journal* journal_;
  std::vector<GraphPattern> sketches_;
  std::list<Instance> instances_;
};

// The matches of one round, keyed by the value that each replaces. No two share a node.
std::map<Value, Application> find_all(const Graph& graph, std::list<Matcher>& matchers) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<std::vector<Value>> users(graph.nodes.size());
  for (Value value = 0; value < graph.nodes.size(); ++value) {
    for (const Value operand : graph[value].operands) users[operand].push_back(value);
  }

  std::map<Value, Application> all;
  std::vector<bool> taken(graph.nodes.size());
  for (Matcher& matcher : matchers) {
    for (Value root = 0; root < graph.nodes.size(); ++root) {
      auto found = taken[root] ? std::nullopt : matcher.match(graph, root);
      auto nodes = found ? private_nodes(graph, uses, root, found->inputs) : std::nullopt;
      if (!nodes) continue;
      if (has_tail(*found->replacement)) {
        found->tail = find_tail(graph, uses, users, root);
        if (found->tail.empty()) continue;
        nodes->insert(found->tail.begin(), found->tail.end());
      }
      if (std::ranges::any_of(*nodes, [&](Value value) { return taken[value]; })) continue;
      for (const Value value : *nodes) taken[value] = true;
      all.emplace(*nodes->rbegin(), std::move(*found));
    }
  }
  return all;
}

void apply_all(Graph& graph, const std::map<Value, Application>& all, Journal& journal) {
  Rewriter out(graph);
  out.run([&](Value original, const Node& node) -> std::optional<Value> {
    const auto entry = all.find(original);
    if (entry == all.end()) return std::nullopt;
    auto [name, replacement, inputs, core, tail] = entry->second;
    for (Value& input : inputs) input = out.copy_of(input);
    journal.note(*name, node);
    return out.reshape(splice(*replacement, inputs, core, tail, out), node.type.shape);
  });
}

size_t state_of(const Graph& graph) { return std::hash<std::string>()(graph::print(graph)); }

}  // namespace

void apply_user_rules(Graph& graph, const std::vector<UserRule>& rules, Journal& journal) {
  std::list<Matcher> matchers;
  for (const UserRule& rule : rules) {
    if (journal.allows(rule.name)) matchers.emplace_back(rule, journal);
  }
  const size_t room = std::max(graph.nodes.size() * kMostGrowth, kLeastRoom);
  const size_t most_rounds = graph.nodes.size() + kSpareRounds;
  std::vector<size_t> states;                // of the graph, before each round
  std::map<std::string, size_t> last_round;  // in which each rule applied
  for (size_t round = 0;; ++round) {
    const std::map<Value, Application> all = find_all(graph, matchers);
    if (all.empty()) return;
    if (round == 0) states.push_back(state_of(graph));
    for (const auto& [value, application] : all) last_round[*application.name] = round;

    Journal next = journal;
    apply_all(graph, all, next);
    simplify(graph, next);
    const size_t state = state_of(graph);
    // Two spellings, such as 1 / sqrt and rsqrt, may have the same primitives.
    if (state == states.back()) return;
    journal = std::move(next);

    const size_t seen = std::ranges::find(states, state) - states.begin();
    if (seen <= round || round >= most_rounds || graph.nodes.size() > room) {
      const size_t since = seen <= round ? seen : round / 2;
      std::erase_if(last_round, [&](const auto& entry) { return entry.second < since; });
      throw InvalidInput(
          fmt::format("these rules never settle, because what they make matches again: {}",
                      fmt::join(std::views::keys(last_round), ", ")));
    }
    states.push_back(state);
  }
}

}  // namespace fw::passes
