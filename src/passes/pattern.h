// Patterns over graphs, and their matcher. The built-in rules, the search for attention and users'
// rules all use it. A pattern is a DAG of terms: one that occurs twice matches one value.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "graph/scalar.h"

namespace fw::passes {

struct Term;

class Pattern {
 public:
  explicit Pattern(Term term);
  Pattern(double number);  // NOLINT(google-explicit-constructor): `x * 1` is a pattern

  const Term* operator->() const { return term_.get(); }
  [[nodiscard]] const Term* term() const { return term_.get(); }

 private:
  std::shared_ptr<const Term> term_;
};

// A term with nothing set is a variable, and matches any value.
struct Term {
  enum class Operands : std::uint8_t {
    Listed,  // `operands` match them all, in either order if the op is commutative
    Some,    // the one pattern in `operands` matches at least one of them
  };

  std::optional<graph::Op> op;
  std::optional<graph::OpKind> kind;  // any op of it
  bool is_splat = false;
  std::optional<double> number;  // which splat, the sign of a zero included
  Operands arity = Operands::Listed;
  std::vector<Pattern> operands;
  std::function<bool(const graph::Graph&, const graph::Node&)> accepts;
};

Pattern variable();
Pattern any_splat();
Pattern apply(graph::Op op, std::vector<Pattern> operands);
Pattern with_some(graph::Op op, Pattern operand);
Pattern with_some(graph::OpKind kind, Pattern operand);

// clang-format off
inline Pattern operator+(Pattern a, Pattern b) { return apply(graph::Op::Add, {std::move(a), std::move(b)}); }
inline Pattern operator-(Pattern a, Pattern b) { return apply(graph::Op::Sub, {std::move(a), std::move(b)}); }
inline Pattern operator*(Pattern a, Pattern b) { return apply(graph::Op::Mul, {std::move(a), std::move(b)}); }
inline Pattern operator/(Pattern a, Pattern b) { return apply(graph::Op::Div, {std::move(a), std::move(b)}); }
inline Pattern operator&(Pattern a, Pattern b) { return apply(graph::Op::And, {std::move(a), std::move(b)}); }
inline Pattern operator|(Pattern a, Pattern b) { return apply(graph::Op::Or, {std::move(a), std::move(b)}); }
inline Pattern operator<(Pattern a, Pattern b) { return apply(graph::Op::Less, {std::move(a), std::move(b)}); }
inline Pattern operator<=(Pattern a, Pattern b) { return apply(graph::Op::LessEqual, {std::move(a), std::move(b)}); }
// clang-format on

// The views that the matcher looks through on its way to each operand.
enum class Skip : std::uint8_t { Nothing, Reshapes, ReshapesAndBroadcasts };

// What each term has matched.
class Match {
 public:
  // The root need not be in the graph yet.
  Match(const graph::Graph& graph, const graph::Node& root, Skip skip = Skip::Nothing)
      : graph_(&graph), root_(&root), skip_(skip) {}

  // Demands that a variable match this very value.
  void pin(const Pattern& variable, graph::Value value);
  // Tries each way of matching the root, until `guard` accepts one.
  bool search(const Pattern& pattern, const std::function<bool(const Match&)>& guard = nullptr);

  [[nodiscard]] const graph::Graph& graph() const { return *graph_; }
  [[nodiscard]] const graph::Node& root() const { return *root_; }
  // The value that a term other than the root has matched.
  [[nodiscard]] std::optional<graph::Value> find(const Pattern& pattern) const;
  graph::Value operator[](const Pattern& pattern) const { return find(pattern).value(); }
  [[nodiscard]] const graph::Node& node(const Pattern& p) const { return (*graph_)[(*this)[p]]; }
  // The operand through which the term was first reached, with no view skipped.
  [[nodiscard]] graph::Value as_read(const Pattern& pattern) const;

 private:
  using Rest = std::function<bool()>;

  struct Binding {
    const Term* term;
    graph::Value value;
    graph::Value as_read;
  };

  bool match(const Pattern& pattern, graph::Value operand, const Rest& rest);
  bool match_node(const Pattern& pattern, const graph::Node& node, const Rest& rest);
  bool match_from(size_t i, const Pattern& pattern, const std::vector<graph::Value>& operands,
                  const Rest& rest);

  const graph::Graph* graph_;
  const graph::Node* root_;
  Skip skip_;
  std::vector<Binding> bindings_;
};

// The number as an element of the dtype, or null if it has no such element. Only floats have -0.
std::optional<graph::Scalar> element_for(double number, DType dtype);

}  // namespace fw::passes
