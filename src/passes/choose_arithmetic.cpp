#include "passes/choose_arithmetic.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/format.h"
#include "graph/fixed_point.h"
#include "passes/fixed_point.h"
#include "passes/frozen.h"
#include "passes/inspect.h"
#include "passes/pack_weights.h"
#include "passes/rewriter.h"

namespace fw::passes {
namespace {

using graph::Graph;
using graph::Node;
using graph::Op;
using graph::Shape;
using graph::Value;
using sym::Condition;
using sym::Expr;

// For fixed point to gain, each element that a call converts must take part in so many products: on
// Zen 5 converting one takes 0.6 ns, and a product saves 0.004. Without a frozen operand there is
// also a panel to pack, and an operand that has to be padded is copied first.
constexpr int64_t kFewestFrozenColumns = 160;
constexpr int64_t kFewestProducts = 80;
constexpr int64_t kCostOfPadding = 3;
// Each result is scaled and checked, which at a depth of 64 costs most of the gain.
constexpr int64_t kLeastDepth = 128;
// A convolution's windows are spelled out by the conversion, and by nothing else.
constexpr int64_t kFewestFilters = 256;
// Up to here a matrix unit waits for the weights, of which fixed point has half the bytes.
constexpr int64_t kMostRowsBesideMatrixUnit = 16;

bool reads_windows(const Graph& graph, Value value) {
  while (kind(graph[value].op) == graph::OpKind::View && graph[value].op != Op::Windows)
    value = graph[value].operands.front();
  return graph[value].op == Op::Windows;
}

class Chooser {
 public:
  Chooser(Graph& graph, Journal& journal, const Arithmetic& arithmetic)
      : journal_(journal), arithmetic_(arithmetic), frozen_(graph), out_(graph) {}

  void run() {
    out_.run([&](Value original, const Node& node) -> std::optional<Value> {
      const bool multiplies = node.op == Op::Matmul || node.op == Op::Convolve ||
                              node.op == Op::Attention || node.op == Op::AttentionGradient;
      if (!multiplies || compute_type(node.type.dtype) != DType::F32 ||
          frozen_.is_fixed(original)) {
        return std::nullopt;
      }
      Node marked = node;
      marked.attributes.number =
          arithmetic_.precision == Precision::High ? graph::kTf32Bits : graph::kBfloat16Bits;
      if (node.op == Op::Matmul && journal_.allows(kFixedPoint))
        add_fixed_point(out_.source()[original], marked);
      return out_.add(std::move(marked));
    });
  }

 private:
  // A weight that narrow_weights keeps in 16 bits counts too. One of 8 bits would grow.
  [[nodiscard]] bool is_weight(Value value) const {
    const Graph& graph = out_.source();
    const Node& node = graph[under_views(graph, value)];
    const bool widens = node.op == Op::Cast && size_of(graph[node.operands[0]].type.dtype) == 2;
    return graph[value].type.rank() == 2 && frozen_.is_fixed(value) &&
           frozen_.is_weight(widens ? node.operands[0] : value);
  }

  void add_fixed_point(const Node& original, Node& matmul) {
    const Shape& shape = matmul.type.shape;
    const Expr rows = shape[shape.size() - 2];
    const Expr columns = shape.back();
    const Expr depth = out_.type(matmul.operands[0]).shape.back();
    const bool is_frozen = is_weight(original.operands[1]);

    // The conversion of any other frozen operand would be computed ahead for some targets only.
    const auto is_derived = [&](Value x) { return frozen_.is_derived(x); };
    if (!is_frozen && std::ranges::any_of(original.operands, is_derived)) return;

    const int64_t cost = needs_padding(depth) ? kCostOfPadding : 1;
    Condition repays =
        less_equal(kLeastDepth, depth) &
        (is_frozen ? less_equal(cost * kFewestFrozenColumns, columns)
                   : less(cost * kFewestProducts * (rows + columns), rows * columns));
    if (reads_windows(out_.source(), original.operands[0]))
      repays = repays & less_equal(kFewestFilters, columns) & equal(depth % kPackedWidth, 0);
    Condition is_fastest(arithmetic_.has_int16_dot);
    if (arithmetic_.has_matrix_unit)
      is_fastest = is_frozen ? less_equal(rows, kMostRowsBesideMatrixUnit) : Condition(false);
    // A frozen weight is converted even for a target that will not use it, as a file's others may.
    if (repays.is(false) || (!is_frozen && is_fastest.is(false))) return;

    const Expr is_used = indicator(repays & is_fastest);
    const Encoded left = converted(matmul.operands[0], false, is_used);
    const Encoded right = is_frozen ? converted_ahead(matmul.operands[1])
                                    : converted(matmul.operands[1], true, is_used);
    matmul.operands.insert(matmul.operands.end(),
                           {left.codes, left.steps, right.codes, right.steps, left.least_spikes});
    if (is_used != 0) journal_.note(kFixedPoint, matmul);
  }

  Value transposed(Value x) {
    const auto rank = static_cast<int64_t>(out_.type(x).rank());
    return out_.move_axis(x, rank - 1, rank - 2);
  }

  // Where the sizes make `is_used` 0, it has no lines, and so takes no work.
  Encoded converted(Value operand, bool is_right, Expr is_used) {
    const auto [entry, is_new] = known_[is_used].try_emplace({operand, is_right});
    if (!is_new) return entry->second;
    Value x = is_right ? transposed(operand) : operand;
    if (is_used != 1) {
      Shape shape = out_.type(x).shape;
      shape[shape.size() - 2] = shape[shape.size() - 2] * is_used;
      x = out_.slice(x, Shape(shape.size(), 0), std::vector<int64_t>(shape.size(), 1), shape);
    }
    return entry->second = to_fixed_point(out_, x, is_right);
  }

  Encoded converted_ahead(Value weight) {
    const auto [entry, is_new] = ahead_.try_emplace(weight);
    if (!is_new) return entry->second;
    const Encoded plain = to_fixed_point(out_, transposed(weight), true);
    return entry->second = {transposed(in_panels(out_, transposed(plain.codes), DType::I16)),
                            transposed(out_.keep(transposed(plain.steps)))};
  }

  Journal& journal_;
  Arithmetic arithmetic_;
  Frozen frozen_;
  Rewriter out_;
  sym::Map<std::map<std::pair<Value, bool>, Encoded>> known_;
  std::map<Value, Encoded> ahead_;
};

}  // namespace

Precision precision_named(std::string_view name) {
  if (name == "highest") return Precision::Highest;
  if (name == "high") return Precision::High;
  if (name == "medium") return Precision::Medium;
  throw InvalidInput(fmt::format("unknown precision '{}', expected highest, high or medium", name));
}

void choose_arithmetic(Graph& graph, Journal& journal, const Arithmetic& arithmetic) {
  if (arithmetic.precision != Precision::Highest) Chooser(graph, journal, arithmetic).run();
}

}  // namespace fw::passes
