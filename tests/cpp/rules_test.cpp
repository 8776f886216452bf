// Walks the list of built-in rules. Random graphs are grown from each rule's own pattern, and
// wherever it fires, both sides must give the same bits on special values.
#include "passes/rules.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "base/format.h"
#include "closeness.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "interp/interpreter.h"
#include "passes/inspect.h"
#include "samples.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Op;
using graph::OpKind;
using graph::Shape;
using graph::Type;
using graph::Value;

// Grows a graph from the root of a pattern down. A poor guess throws InvalidInput.
class Grower {
 public:
  explicit Grower(std::mt19937& random) : random_(random) {}

  Graph grow(const Pattern& pattern) {
    Shape shape(pick(4));
    for (sym::Expr& size : shape) size = 1 + pick(3);
    const Value root = make(pattern, {dtype(), shape});
    graph_.outputs.push_back({root, graph::contiguous_strides(b_.type(root).shape)});
    return graph_;
  }

 private:
  int64_t pick(int64_t count) {
    return static_cast<int64_t>(random_() % std::max<int64_t>(count, 1));
  }
  DType dtype() {
    return pick(3) == 0 ? DType::I64 : test::kKnownDTypes.at(pick(test::kKnownDTypes.size()));
  }
  static int64_t length(sym::Expr size) { return size.constant().value(); }

  Value make(const Pattern& pattern, const Type& type) {
    if (const auto known = made_.find(pattern.term()); known != made_.end()) return known->second;
    return made_[pattern.term()] =
               pattern->op || pattern->kind ? make_op(pattern, type) : leaf(pattern, type);
  }

  Value leaf(const Pattern& pattern, const Type& type) {
    if (!is_float8(type.dtype) && (pattern->is_splat || pick(6) == 0)) {
      const double number = pattern->number.value_or(pick(9) - 3);
      return splat(b_, element_for(number, type.dtype).value(), type.shape);
    }
    return type.dtype == DType::I64 && !type.shape.empty() && pick(2) == 0 ? counter(type.shape)
                                                                           : input(type);
  }

  Value input(const Type& type) { return b_.input(type, graph::contiguous_strides(type.shape)); }

  Value counter(const Shape& shape) {
    Shape alone(shape.size(), 1);
    const int64_t axis = pick(std::ssize(shape));
    alone[axis] = shape[axis];
    return b_.broadcast(b_.reshape(b_.iota(shape[axis]), alone), shape);
  }

  Op choose(const Pattern& pattern) {
    if (pattern->op) return *pattern->op;
    Op op = Op::Input;
    while (kind(op) != pattern->kind) op = static_cast<Op>(pick(static_cast<int64_t>(Op::Result)));
    return op;
  }

  // Operand i. Where only some operand need match, the others are leaves, or copies of the pattern.
  Value operand(const Pattern& pattern, size_t i, const Type& type) {
    if (pattern->arity == Term::Operands::Listed) return make(pattern->operands.at(i), type);
    if (i != 0 && pick(3) == 0) return leaf(variable(), type);
    made_.erase(pattern->operands[0].term());
    return make(pattern->operands[0], type);
  }

  // The type of what the pattern's operand is already known to be, if it is.
  std::optional<Type> known_type(const Pattern& pattern) {
    const auto known = made_.find(pattern->operands[0].term());
    return known == made_.end() ? std::nullopt : std::optional(b_.type(known->second));
  }

  Value make_op(const Pattern& pattern, const Type& type) {
    const Op op = choose(pattern);
    Type from = type;
    switch (op) {
      case Op::Iota: return b_.iota(sym::product(type.shape));
      case Op::Copy:
        return b_.copy(operand(pattern, 0, type),
                       std::array{"clone", "detach", "to_copy"}.at(pick(3)));
      case Op::Cast:
        return b_.cast(operand(pattern, 0, {pick(3) == 0 ? type.dtype : dtype(), type.shape}),
                       type.dtype);
      case Op::Reshape:
        if (pick(2) == 0) from.shape = {type.elements()};
        if (pick(2) == 0)
          from.shape.insert(from.shape.begin() + pick(std::ssize(from.shape) + 1), 1);
        if (pick(4) == 0) std::ranges::reverse(from.shape);
        return b_.reshape(operand(pattern, 0, from), type.shape);
      case Op::Broadcast:
        for (sym::Expr& size : from.shape) size = pick(2) == 0 ? 1 : size;
        return b_.broadcast(operand(pattern, 0, from), type.shape);
      case Op::Permute: return permute(pattern, type);
      case Op::Slice: return slice(pattern, type);
      case Op::Concat: return concat(pattern, type);
      case Op::Gather: return gather(pattern, type);
      default:
        return kind(op) == OpKind::Reduction ? reduce(op, pattern, type)
                                             : elementwise(op, pattern, type);
    }
  }

  Value elementwise(Op op, const Pattern& pattern, const Type& type) {
    const bool listed = pattern->arity == Term::Operands::Listed;
    std::vector<Value> operands(listed ? pattern->operands.size() : 1 + pick(3));
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] =
          operand(pattern, i, {op == Op::Where && i == 0 ? DType::Bool : type.dtype, type.shape});
    }
    return b_.elementwise(op, operands);
  }

  Value reduce(Op op, const Pattern& pattern, Type type) {
    // With no more than two terms, the order of a sum cannot matter.
    const int64_t axis = pick(std::ssize(type.shape) + 1);
    type.shape.insert(type.shape.begin() + axis, 1 + pick(2));
    return b_.reduce(op, operand(pattern, 0, type), {axis});
  }

  Value permute(const Pattern& pattern, const Type& type) {
    std::vector<int64_t> axes(type.rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::shuffle(axes, random_);
    Type from = type;
    for (size_t i = 0; i < axes.size(); ++i) from.shape[axes[i]] = type.shape[i];
    return b_.permute(operand(pattern, 0, from), axes);
  }

  Value slice(const Pattern& pattern, const Type& type) {
    const std::optional<Type> known = known_type(pattern);
    Type from = type;
    Shape starts;
    std::vector<int64_t> steps;
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      const int64_t step = steps.emplace_back(std::array{1, 1, 1, 1, 1, 2, -1}.at(pick(7)));
      const int64_t reach = (length(type.shape[axis]) - 1) * std::abs(step);
      from.shape[axis] = known ? known->shape.at(axis) : reach + 1 + pick(2) * pick(4);
      starts.emplace_back(pick(length(from.shape[axis]) - reach) + (step < 0 ? reach : 0));
    }
    return b_.slice(operand(pattern, 0, from), starts, steps, type.shape);
  }

  Value concat(const Pattern& pattern, const Type& type) {
    if (type.shape.empty()) throw InvalidInput("no axis to join along");
    const int64_t axis = pick(std::ssize(type.shape));
    std::vector<Value> pieces;
    Type piece = type;
    for (int64_t left = length(type.shape[axis]); left > 0 || pieces.empty();
         left -= length(piece.shape[axis])) {
      piece.shape[axis] = pick(8) == 0 ? 0 : 1 + pick(left);
      const bool is_variable = !pattern->operands[0]->op && !pattern->operands[0]->is_splat;
      pieces.push_back(is_variable && !pieces.empty() ? input(piece)
                                                      : operand(pattern, pieces.size(), piece));
    }
    return b_.concat(pieces, axis);
  }

  Value gather(const Pattern& pattern, const Type& type) {
    if (type.shape.empty()) throw InvalidInput("no axis to count along");
    std::vector<int64_t> axes(1 + pick(2));
    std::vector<Value> indices;
    for (int64_t& axis : axes) {
      axis = pick(3) == 0 ? pick(std::ssize(type.shape)) : graph::kIndexed;
      if (axis == graph::kIndexed) indices.push_back(counter(type.shape));
    }
    return b_.gather(operand(pattern, 0, {type.dtype, Shape(axes.size(), 3)}), indices, axes, false,
                     {});
  }

  std::mt19937& random_;
  Graph graph_;
  graph::Builder b_{graph_};
  std::map<const Term*, Value> made_;
};

// Nothing if the graph fails, which a rule is free to cure.
std::optional<interp::Tensor> result_of(const Graph& graph, uint64_t seed) {
  std::mt19937 random(seed);
  std::vector<interp::Tensor> inputs;
  for (const Value input : graph.inputs) {
    const Type& type = graph[input].type;
    const std::vector<graph::Scalar> special = test::special_values(type.dtype);
    interp::Tensor& x =
        inputs.emplace_back(interp::Tensor::zeros(type.dtype, interp::evaluate(type.shape, {})));
    for (int64_t i = 0; i < x.size(); ++i) x.set(i, special[random() % special.size()]);
  }
  try {
    return interp::run(graph, inputs, {}).outputs[0];
  } catch (const InvalidInput&) {
    return std::nullopt;
  }
}

bool fires(const Rule& rule, Graph& graph) {
  const Value root = graph.outputs[0].value;
  bool fired = false;
  Rewriter out(graph);
  out.run([&](Value original, const graph::Node& node) {
    const auto replacement = original == root ? try_rule(rule, node, out) : std::nullopt;
    fired = fired || replacement;
    return replacement;
  });
  return fired;
}

class EachRule : public testing::TestWithParam<size_t> {};

TEST_P(EachRule, FiresAndKeepsEveryBit) {
  const Rule& rule = built_in_rules()[GetParam()];
  std::mt19937 random(GetParam());
  int firings = 0;
  for (int attempt = 0; attempt < 20'000 && firings < 200; ++attempt) {
    Graph before;
    try {
      before = Grower(random).grow(rule.before);
    } catch (const InvalidInput&) {
      continue;
    }
    Graph after = before;
    if (!result_of(before, 0) || !fires(rule, after)) continue;
    ++firings;
    SCOPED_TRACE(print(before) + print(after));
    verify(after);
    for (uint64_t seed = 0; seed < 6; ++seed) {
      const auto expected = result_of(before, seed);
      if (expected) {
        ASSERT_TRUE(test::is_close(result_of(after, seed).value(), *expected, {.ulps = 0}));
      }
    }
  }
  EXPECT_GE(firings, 20);
}

INSTANTIATE_TEST_SUITE_P(Rules, EachRule, testing::Range(size_t{0}, built_in_rules().size()),
                         [](const auto& i) {
                           return fmt::format("{}_{}", built_in_rules()[i.param].name, i.param);
                         });

}  // namespace
}  // namespace fw::passes
